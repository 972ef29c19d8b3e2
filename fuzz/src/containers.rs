//! Reads an accepted message through every accessor, and checks those against each other.

use zerolane::half::{bf16, f16};
use zerolane::*;

use crate::fields;

/// The most that is allocated for one message. A few bytes can describe a terabyte.
pub const LIMIT: usize = 1 << 16;

/// Calls a function that is generic over the element type.
macro_rules! with_element {
    ($dtype:expr, $function:ident $arguments:tt) => {
        match $dtype {
            DType::U8 | DType::Bool => $function::<u8> $arguments,
            DType::U16 => $function::<u16> $arguments,
            DType::U32 => $function::<u32> $arguments,
            DType::U64 => $function::<u64> $arguments,
            DType::I8 => $function::<i8> $arguments,
            DType::I16 => $function::<i16> $arguments,
            DType::I32 => $function::<i32> $arguments,
            DType::I64 => $function::<i64> $arguments,
            DType::F16 => $function::<f16> $arguments,
            DType::Bf16 => $function::<bf16> $arguments,
            DType::F32 => $function::<f32> $arguments,
            DType::F64 => $function::<f64> $arguments,
        }
    };
}

/// Layouts that mutation is slow to find.
pub fn layouts() -> impl Iterator<Item = AnyMessage> {
    let frames = PixelFormat::ALL.iter().map(|&format| match format.is_compressed() {
        true => CameraFrame::compressed(2, 2, format, 4).into(),
        false => CameraFrame::new(2, 2, format).with_row_alignment(4).into(),
    });
    let rows = PointCloud::organized(PointSchema::xyz(DType::F32, &[("i", DType::U8)]).unwrap(), 2, 2);
    let quantized = rows.quantized(Extent::around_origin(9.0)).unwrap();
    let clouds = [rows, rows.with_row_padding(4), rows.in_columns(), quantized, quantized.in_columns()];
    let others: [AnyMessage; 3] = [
        Tensor::strided(&[2, 3, 2], &[-6, 0, 2], 6, DType::I16).unwrap().into(),
        OccupancyGrid::new(2, 2, DType::I8, 0.05).into(),
        AudioFrame::new(AudioFormat::S24, 8000, 2, 2).into(),
    ];
    frames.chain(clouds.map(Into::into)).chain(others)
}

/// Each tensor that a message gives of itself lies within its payload. Returns those.
pub fn tensors_within(message: &AnyMessage, len: usize) -> Vec<Tensor> {
    assert_eq!(message.extent().unwrap(), len);
    assert!(len <= MAX_PAYLOAD, "{message:?}");
    let tensors: Vec<_> = match message {
        AnyMessage::Tensor(tensor) => vec![*tensor],
        AnyMessage::CameraFrame(frame) => {
            let planes = (0..frame.planes().len()).map(|index| frame.plane_tensor(index).unwrap());
            planes.chain(frame.tensor()).collect()
        }
        AnyMessage::PointCloud(cloud) => {
            let fields = cloud.schema().fields().iter().flat_map(|field| cloud.field_tensor(field));
            fields.chain(cloud.tensor()).collect()
        }
        AnyMessage::OccupancyGrid(grid) => grid.tensor().into_iter().collect(),
        AnyMessage::AudioFrame(sound) => sound.tensor().into_iter().collect(),
        _ => Vec::new(),
    };
    for tensor in &tensors {
        assert!(tensor.payload_len().unwrap() <= len, "{tensor:?} reaches past {message:?}");
    }
    tensors
}

/// Reads all of a message.
pub fn read(view: &View<'_, AnyMessage>) {
    assert!(!format!("{:?} {:?}", **view, view.header).contains('\0'));
    let mut owned = view.copy().unwrap();
    let view = owned.read();
    for tensor in tensors_within(&view, view.bytes().len()) {
        read_tensor(&tensor, view.bytes());
    }
    match *view {
        AnyMessage::CameraFrame(frame) => read_frame(&frame, view.bytes()),
        AnyMessage::OccupancyGrid(grid) => read_grid(&view.with(grid).unwrap()),
        AnyMessage::AudioFrame(sound) => read_sound(&view.with(sound).unwrap()),
        AnyMessage::ObjectArray(list) => {
            let list = view.with(list).unwrap();
            assert_eq!([list.objects().unwrap().len(), list.iter().len()], [list.count(); 2]);
            assert!(list.iter().all(|object| object.label.as_str().len() <= 40));
        }
        AnyMessage::PointCloud(cloud) => {
            read_cloud(&view.with(cloud).unwrap());
            let downsample = |editor: &mut Editor<'_, PointCloud>| {
                editor.downsample(0.5).is_err() || editor.count() <= cloud.count()
            };
            assert!(owned.edit().edit_as(cloud, downsample).unwrap());
        }
        _ => {}
    }
}

/// The elements' bytes in row-major order, by the definition of strides.
fn elements<'a>(tensor: &Tensor, payload: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let size = tensor.dtype().size();
    (0..tensor.element_count()).map(move |mut rest| {
        let mut at = tensor.offset() as isize;
        for (&len, &stride) in tensor.shape().iter().zip(tensor.strides()).rev() {
            (at, rest) = (at + (rest % len) as isize * stride, rest / len);
        }
        &payload[at as usize * size..][..size]
    })
}

fn read_tensor(tensor: &Tensor, payload: &[u8]) {
    fn typed<E: Element>(tensor: &Tensor, payload: &[u8]) {
        let array = tensor.view::<E>(payload).unwrap();
        assert_eq!(array.shape(), tensor.shape());
        let places = array.iter().map(|element| std::ptr::from_ref(element).cast::<u8>());
        assert!(places.take(1024).eq(elements(tensor, payload).map(<[u8]>::as_ptr).take(1024)));
        let slice = tensor.slice::<E>(payload).ok();
        assert_eq!(slice.map(<[E]>::len), tensor.is_dense().then(|| tensor.element_count()));
    }
    with_element!(tensor.dtype(), typed(tensor, payload));
    if tensor.element_count() <= 1024 {
        let mut packed = vec![0; tensor.dense().unwrap().payload_len().unwrap()];
        tensor.pack(payload, &mut packed).unwrap();
        assert!(packed.chunks(tensor.dtype().size()).eq(elements(tensor, payload)));
    }
}

fn read_frame(frame: &CameraFrame, payload: &[u8]) {
    let (dense, packed) = frame.pack(payload).unwrap();
    assert!(dense.is_dense() && packed.len() <= payload.len());
    for index in 0..frame.planes().len() {
        let (ours, theirs) = (frame.plane_tensor(index).unwrap(), dense.plane_tensor(index).unwrap());
        assert!(elements(&ours, payload).take(1024).eq(elements(&theirs, &packed).take(1024)));
    }
}

fn read_grid(grid: &View<'_, OccupancyGrid>) {
    fn cells<E: Element>(grid: &View<'_, OccupancyGrid>) -> usize {
        size_of_val(grid.cells::<E>().unwrap())
    }
    let (column, row) = (grid.width.saturating_sub(1), grid.height.saturating_sub(1));
    assert_eq!(grid.get(column, row).is_some(), !grid.bytes().is_empty());
    assert_eq!((grid.get(grid.width, 0), grid.get(0, grid.height)), (None, None));
    let (x, y) = grid.cell_to_world(column, row);
    let value = grid.world_to_cell(x, y).map_or(grid.default_value, |(x, y)| grid.get(x, y).unwrap());
    assert_eq!(grid.value_at(x, y).to_bits(), value.to_bits());
    assert_eq!(with_element!(grid.dtype, cells(grid)), grid.bytes().len());
}

fn read_sound(sound: &View<'_, AudioFrame>) {
    fn pcm<E: Element>(sound: &View<'_, AudioFrame>) -> usize {
        size_of_val(sound.pcm::<E>().unwrap())
    }
    let last = sound.get(sound.channels - 1, sound.samples.saturating_sub(1));
    assert_eq!(last.is_ok(), sound.format.sample_size().is_some() && sound.samples > 0);
    assert!(sound.get(sound.channels, 0).is_err() && sound.get(0, sound.samples).is_err());
    assert!(sound.duration().as_secs() <= sound.samples.into());
    assert_eq!(with_element!(sound.format.dtype(), pcm(sound)), sound.bytes().len());
}

fn read_cloud(cloud: &View<'_, PointCloud>) {
    fn column<E: Element>(cloud: &View<'_, PointCloud>, name: &str) -> Option<usize> {
        cloud.column::<E>(name).ok().map(size_of_val)
    }
    let same = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan();
    let (schema, count) = (cloud.schema(), cloud.count());
    assert!(cloud.xyz(count).is_err());
    if let Ok(all) = cloud.to_xyz() {
        assert_eq!(all.len(), count);
        for (index, point) in all.into_iter().enumerate() {
            assert!(point.into_iter().zip(cloud.xyz(index).unwrap()).all(|(a, b)| same(a, b)));
        }
    }
    // The other layout holds the same values.
    let empty = PointCloud::with_capacity(schema, count as u32);
    let other = if cloud.is_in_columns() { empty } else { empty.in_columns() };
    let fits = cloud.bounds().is_none() && other.extent().is_ok_and(|len| other.room(len) <= LIMIT);
    let mut other = fits.then(|| Owned::new(other).unwrap());
    other.iter_mut().for_each(|other| other.edit().extend(cloud).unwrap());
    for field in schema.fields().iter().take(8).map(|field| schema.field(&field.name).unwrap()) {
        let values = |cloud: &View<'_, PointCloud>| -> Vec<_> {
            cloud.field(&field.name).unwrap().map(Number::to_f64).collect()
        };
        let ours = values(cloud);
        assert_eq!(ours.len(), count * field.count.max(1) as usize);
        assert_eq!(cloud.get(count.saturating_sub(1), &field.name).is_ok(), count > 0);
        let column = with_element!(field.dtype, column(cloud, &field.name));
        assert!(column.is_none_or(|len| len == count * field.size()));
        if let Some(other) = &other {
            assert!(values(&other.read()).into_iter().zip(ours).all(|(a, b)| same(a, b)));
        }
    }
}

/// The elements of a message, without the padding that a ROS 2 type may drop.
fn content(message: &AnyMessage, payload: &[u8]) -> Vec<u8> {
    match message {
        AnyMessage::CameraFrame(frame) => frame.pack(payload).unwrap().1,
        _ => payload.into(),
    }
}

/// A message survives its byte form, and the form that recordings and zenoh give it.
pub fn round_trips(message_type: &MessageType, view: &View<'_, AnyMessage>) {
    let name = message_type.name();
    let bytes = view.to_bytes_as(name).unwrap();
    let (again, again_name) = View::<AnyMessage>::from_bytes_named(&bytes).unwrap();
    assert_eq!((again_name, again.header, again.bytes()), (name, view.header, view.bytes()));
    assert_eq!(fields(&*again), fields(&**view));

    let (_, cdr, note) = fuzzing::to_noted(message_type, view).unwrap();
    let (noted_type, header, message, payload) = fuzzing::from_noted(&cdr, &note).unwrap();
    assert_eq!((noted_type.name(), header), (name, view.header));
    assert_eq!(content(&message, &payload), content(view, view.bytes()));

    for (ros_type, cdr) in fuzzing::to_each_ros(message_type, view) {
        if let (Ok(cdr), false) = (cdr, matches!(**view, AnyMessage::Encoded(_))) {
            ros_type.schema().unwrap().decode(&cdr).unwrap();
            let (_, _, message, payload) = fuzzing::from_ros(&ros_type, &cdr).unwrap();
            if matches!(
                message,
                AnyMessage::CameraFrame(_) | AnyMessage::Tensor(_) | AnyMessage::AudioFrame(_)
            ) {
                assert_eq!(content(&message, &payload), content(view, view.bytes()));
            }
        }
    }
}

/// All of the above, for what a parser has found.
pub fn check((message_type, header, message, payload): &fuzzing::Found) {
    let mut view = View::new(*message, payload).unwrap();
    view.header = *header;
    read(&view);
    round_trips(message_type, &view);
}
