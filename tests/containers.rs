//! Clouds, grids, object lists, sound and plain structs, and every container's owned and byte forms.

use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};
use zerolane::msgs::geometry_msgs::PointStamped;
use zerolane::*;

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, part: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(part), "{text}");
}

fn lidar(dtype: DType) -> PointSchema {
    PointSchema::xyz(dtype, &[("intensity", DType::F32), ("ring", DType::U16)]).unwrap()
}

/// Each way of storing a cloud.
fn variants(schema: PointSchema, capacity: u32) -> [PointCloud; 4] {
    let rows = PointCloud::with_capacity(schema, capacity);
    let quantized = rows.quantized(Extent::around_origin(50.0)).unwrap();
    [rows, rows.in_columns(), quantized, quantized.in_columns()]
}

fn random_cloud(schema: PointSchema, count: u32, reach: f64) -> Owned<PointCloud> {
    let (mut cloud, mut random) =
        (Owned::new(PointCloud::with_capacity(schema, count)).unwrap(), fastrand::Rng::with_seed(3));
    let mut points = cloud.edit();
    for ring in 0..count {
        let index = points.push([(); 3].map(|()| (2.0 * random.f64() - 1.0) * reach)).unwrap().unwrap();
        points.set(index, "ring", ring).unwrap();
    }
    cloud
}

fn close(a: [f64; 3], b: [f64; 3]) -> bool {
    a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 50.0 / 65_534.0 + 1e-5)
}

#[test]
fn points_are_pushed_into_a_loan_and_read_back_however_they_are_stored() {
    let (mut clouds, publisher) =
        (Subscriber::<PointCloud>::new("intra://push").unwrap(), Publisher::new("intra://push").unwrap());
    for cloud in [DType::F32, DType::F64].into_iter().flat_map(|dtype| variants(lidar(dtype), 3)) {
        let (mut loan, quantized) = (publisher.loan(cloud).unwrap(), cloud.bounds().is_some());
        let mut points = loan.edit().unwrap();
        assert_eq!(points.push([1.5, -50.0, 50.0]).unwrap(), Some(0));
        assert_eq!(points.push([0.0, 50.1, 0.0]).unwrap().is_none(), quantized);
        let last = points.push([7.0, 8.0, 9.0]).unwrap().unwrap();
        points.set(last, "ring", 63).unwrap();
        assert_fails(points.set(last, "ring", 70_000), "70000 is no uint16");
        assert_fails(points.set(last, "rang", 1), "no field \"rang\"");
        assert_eq!(points.set(0, "x", 51.0).is_err(), quantized);
        points.set(0, "x", 2.5).unwrap();
        if !quantized {
            assert_fails(points.push([0.0; 3]), "capacity of 3");
        }
        loan.publish().unwrap();

        let sample = clouds.recv().unwrap();
        let view = sample.read().unwrap();
        assert_eq!((view.count(), view.dropped()), (last + 1, quantized.into()));
        assert!(
            close(view.xyz(0).unwrap(), [2.5, -50.0, 50.0])
                && close(view.to_xyz().unwrap()[last], [7.0, 8.0, 9.0])
        );
        assert!((view.get(last, "y").unwrap().to_f64() - 8.0).abs() < 1e-3);
        assert_eq!(view.field("ring").unwrap().map(Number::to_f64).sum::<f64>(), 63.0);
        assert_eq!(
            view.column::<u16>("ring").ok().map(|rings| rings[last]),
            cloud.is_in_columns().then_some(63)
        );
        let rings = view.field_tensor(view.schema().field("ring").unwrap()).unwrap();
        assert_eq!(rings.view::<u16>(view.bytes()).unwrap()[[last]], 63);
        assert_fails(view.xyz(last + 1), "has no point");
    }
}

#[test]
fn any_ros_layout_is_described_as_it_lies() {
    let field = |name: &str, dtype, offset, count| PointField { name: name.into(), dtype, offset, count };
    let fields = [
        field("z", DType::F32, 9, 1),
        field("x", DType::F32, 1, 0),
        field("y", DType::F32, 5, 1),
        field("normal", DType::I8, 14, 3),
    ];
    let mut cloud = Owned::new(
        PointCloud::organized(PointSchema::with_offsets(&fields, 19).unwrap(), 2, 3).with_row_padding(5),
    )
    .unwrap();
    cloud.edit().set(3, "y", 2.0).unwrap();
    cloud.edit().set_all(5, "normal", &[1, -2, 3]).unwrap();
    let bytes = cloud.read().bytes();
    assert_eq!(
        (bytes.len(), &bytes[43 + 19 + 5..][..4], &bytes[86 + 19 + 14..][..3]),
        (129, &2_f32.to_le_bytes()[..], &[1, 254, 3][..])
    );
    assert_fails(cloud.field_tensor(&fields[0]), "not aligned");

    let mut columns = Owned::new(PointCloud::with_capacity(cloud.schema(), 6).in_columns()).unwrap();
    columns.edit().extend(&cloud.read()).unwrap();
    assert_eq!((columns.width(), columns.height()), (2, 3));
    assert_eq!(columns.read().column::<f32>("y").unwrap(), [0.0, 0.0, 0.0, 2.0, 0.0, 0.0]);
    cloud.edit().downsample(1.0).unwrap();
    assert_eq!(cloud.read().to_xyz().unwrap(), [[0.0; 3], [0.0, 2.0, 0.0]]);

    assert_fails(PointSchema::with_offsets(&fields, 16), "\"normal\" ends at byte 17");
    let many = |count| PointSchema::packed(std::iter::repeat_n(("f_rest_0", DType::F32, 1), count));
    assert_eq!(many(140).unwrap().step(), 560);
    assert_fails(many(200), "1880 fit");
}

#[test]
fn points_are_slices_of_a_users_struct() {
    let schema = PointSchema::xyz(DType::F32, &[("intensity", DType::F32)]).unwrap();
    let points = [[1.0_f32, 2.0, 3.0, 0.5], [4.0, 5.0, 6.0, 0.25]];
    let view = View::new(PointCloud::new(schema, 2), &points).unwrap();
    assert_eq!(
        (view.get(1, "intensity").unwrap(), view.points::<[f32; 4]>().unwrap()),
        (Number::Float(0.25), &points[..])
    );
    assert_fails(view.points::<[f32; 3]>(), "points of 16 bytes");
    assert_fails(View::new(PointCloud::new(schema, 3), &points), "describes 48 bytes");
}

#[test]
fn whole_clouds_convert_as_single_points_do() {
    let mut source = random_cloud(lidar(DType::F32), 3000, 60.0);
    source.edit().set(7, "z", f32::NAN).unwrap();
    let apart = [("z", DType::F64), ("ring", DType::U16), ("x", DType::F64), ("y", DType::F64)];
    let schemas = [lidar(DType::F64), PointSchema::new(&apart).unwrap()];
    for target in schemas.into_iter().flat_map(|schema| variants(schema, 3000)) {
        let (mut bulk, mut single) = (Owned::new(target).unwrap(), Owned::new(target).unwrap());
        bulk.edit().extend(&source.read()).unwrap();
        for (ring, xyz) in source.read().to_xyz().unwrap().into_iter().enumerate() {
            single
                .edit()
                .push(xyz)
                .unwrap()
                .into_iter()
                .for_each(|index| single.edit().set(index, "ring", ring as u16).unwrap());
        }
        assert_eq!(
            (bulk.count(), bulk.dropped(), bulk.dropped() > 1000),
            (single.count(), single.dropped(), target.bounds().is_some())
        );
        assert!(bulk.read().bytes() == single.read().bytes(), "{target:?}");
        let before = *bulk;
        assert_fails(bulk.edit().extend(&source.read()), "capacity of 3000");
        assert_eq!(*bulk, before);
    }
}

#[test]
fn a_large_cloud_keeps_every_voxel_while_its_table_grows() {
    // Each cell comes twice, with all the others in between.
    const CELLS: u32 = 300_000;
    let point = |index: u32| {
        [(index % CELLS % 1000) as f32, (index % CELLS / 1000) as f32, (index / CELLS) as f32 / 2.0]
    };
    let mut cloud =
        Owned::new(PointCloud::new(PointSchema::xyz(DType::F32, &[]).unwrap(), 2 * CELLS)).unwrap();
    cloud.edit().points_mut().unwrap().iter_mut().zip(0..).for_each(|(to, index)| *to = point(index));
    cloud.edit().downsample(1.0).unwrap();
    let centroids = (0..CELLS).map(point).map(|[x, y, _]| [x, y, 0.25]);
    assert!(cloud.read().points::<[f32; 3]>().unwrap().iter().copied().eq(centroids));
}

#[test]
fn what_is_written_as_a_slice_is_read_one_by_one() {
    let mut cloud = Owned::new(PointCloud::new(lidar(DType::F32), 3).in_columns()).unwrap();
    cloud.edit().column_mut::<f32>("y").unwrap()[2] = 4.0;
    assert_eq!(cloud.read().xyz(2).unwrap(), [0.0, 4.0, 0.0]);
    let mut sound = Owned::new(AudioFrame::new(AudioFormat::S16, 8000, 2, 4)).unwrap();
    sound.edit().pcm_mut::<i16>().unwrap()[3] = 16_384;
    assert_eq!((sound.read().get(1, 1).unwrap(), sound.duration().as_micros()), (0.5, 500));
    let mut list = Owned::new(ObjectArray::new(2)).unwrap();
    list.edit().objects_mut().unwrap()[1].track_id = 7;
    assert!(list.read().iter().map(|object| object.track_id).eq([0, 7]));
}

#[test]
fn downsampling_leaves_each_voxels_centroid() {
    for target in variants(lidar(DType::F32), 5000) {
        let mut cloud = Owned::new(target).unwrap();
        cloud.edit().extend(&random_cloud(lidar(DType::F32), 5000, 10.0).read()).unwrap();
        let mut voxels = std::collections::HashMap::<_, Vec<_>>::new();
        let cell = |xyz: [f64; 3]| xyz.map(|value| (value / 2.0).floor() as i32);
        let before = cloud.read().to_xyz().unwrap();
        before.iter().enumerate().for_each(|(index, &xyz)| voxels.entry(cell(xyz)).or_default().push(index));
        cloud.edit().downsample(2.0).unwrap();
        assert_eq!(cloud.count(), voxels.len());
        for (index, first) in
            cloud.read().field("ring").unwrap().map(|ring| ring.to_f64() as usize).enumerate()
        {
            let members = &voxels[&cell(before[first])];
            let centroid = [0, 1, 2].map(|axis| {
                members.iter().map(|&member| before[member][axis]).sum::<f64>() / members.len() as f64
            });
            assert!(members[0] == first && close(cloud.read().xyz(index).unwrap(), centroid));
        }
        assert_fails(cloud.edit().downsample(0.0), "above 0");
        assert_fails(cloud.edit().downsample(1e-12), "2^31 voxels");
    }
}

#[test]
fn a_grid_maps_the_world_to_cells_and_back() {
    // Turned by a quarter, its columns go along the world's y, and its rows against x.
    let grid = OccupancyGrid::new(4, 2, DType::I8, 0.5).with_origin(10.0, 20.0, std::f64::consts::FRAC_PI_2);
    assert_eq!(
        [(9.9, 21.9), (9.1, 20.1), (10.1, 20.1), (9.9, f64::NAN)].map(|(x, y)| grid.world_to_cell(x, y)),
        [Some((3, 0)), Some((0, 1)), None, None]
    );
    let (x, y) = grid.cell_to_world(3, 1);
    assert!((x - 9.25).abs() + (y - 21.75).abs() < 1e-9);
    for dtype in [DType::I8, DType::U8, DType::U16, DType::F32] {
        let mut map = Owned::new(OccupancyGrid::new(4, 2, dtype, 0.5)).unwrap();
        let occupied = map.occupied_threshold.ceil();
        map.edit().clear().unwrap();
        map.edit().set(3, 1, occupied).unwrap();
        map.edit().set(0, 0, 0).unwrap();
        let seen = [(0.1, 0.1), (1.9, 0.9), (1.0, 0.1), (-1.0, 0.0)]
            .map(|(x, y)| map.occupancy(map.read().value_at(x, y)));
        assert_eq!(seen, [Occupancy::Free, Occupancy::Occupied, Occupancy::Unknown, Occupancy::Unknown]);
        assert_fails(map.edit().set(4, 0, 0), "no cell (4, 0)");
    }
    assert_fails(Owned::new(OccupancyGrid::new(1, 1, DType::F64, 1.0)), "not float64");
    assert_fails(Owned::new(OccupancyGrid::new(1, 1, DType::I8, 0.0)), "resolution");
}

fn car() -> Object {
    let car = Object {
        label: Text::new("car").unwrap(),
        position: [1.0, 2.0, 3.0],
        track_id: 7,
        score: 0.5,
        ..Object::default()
    };
    car.with_state(Motion::Parked, Sensor::Radar)
}

#[test]
fn an_object_list_grows_to_its_capacity() {
    let (mut lists, tracker) = (
        Subscriber::<ObjectArray>::new("intra://objects").unwrap(),
        Publisher::new("intra://objects").unwrap(),
    );
    for count in [0, 2, 3] {
        let mut loan = tracker.loan(ObjectArray::with_capacity(3).with_source_id("front").unwrap()).unwrap();
        (0..count).for_each(|_| loan.edit().unwrap().push(car()).unwrap());
        if count == 3 {
            assert_fails(loan.edit().unwrap().push(car()), "capacity of 3");
        }
        loan.publish().unwrap();
        let list = lists.recv().unwrap();
        assert_eq!(
            (list.len(), list.source_id(), list.read().unwrap().objects().unwrap()),
            (160 * count, "front", &vec![car(); count][..])
        );
    }
    assert_eq!(
        (car().motion(), car().source(), Object { motion: 99, ..car() }.motion()),
        (Motion::Parked, Sensor::Radar, Motion::Unknown)
    );
}

#[test]
fn each_pcm_format_has_its_bytes() {
    use AudioFormat::*;
    let encodings: [(_, &[u8], &[u8]); 5] = [
        (U8, &[64], &[255]),
        (S16, &[0, 192], &[255, 127]),
        (S24, &[0, 0, 192], &[255, 255, 127]),
        (S32, &[0, 0, 0, 192], &[255, 255, 255, 127]),
        (F32, &[0, 0, 0, 191], &[0, 0, 0, 64]),
    ];
    for ((format, half, clipped), planar) in
        encodings.into_iter().flat_map(|encoding| [(encoding, false), (encoding, true)])
    {
        let mut frame = AudioFrame::new(format, 48_000, 2, 3);
        frame.planar = planar;
        let mut sound = Owned::new(frame).unwrap();
        sound.edit().set(1, 0, -0.5).unwrap();
        sound.edit().set(1, 2, 2.0).unwrap();
        let samples: Vec<_> = sound.read().bytes().chunks(half.len()).collect();
        assert_eq!(
            (samples[if planar { 3 } else { 1 }], samples[5], sound.read().get(1, 0).unwrap()),
            (half, clipped, -0.5)
        );
        assert_fails(sound.read().get(2, 0), "no sample 0 in channel 2");
    }
    assert_fails(
        Owned::new(AudioFrame::new(Opus, 48_000, 1, 960).resized(9).unwrap()).unwrap().read().get(0, 0),
        "compressed",
    );
    assert_fails(AudioFrame::new(S16, 48_000, 1, 960).resized(9), "not compressed");
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Wheels([f32; 2]);

#[test]
fn plain_structs_and_ros_types_connect_only_if_they_are_the_same() {
    mod elsewhere {
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct Wheels(pub [f32; 3]);
        zerolane::messages! { "geometry_msgs/msg"; pub struct PointStamped { pub x: f64 } }
    }
    let _wheels = Publisher::<Plain<Wheels>>::new("intra://wheels").unwrap();
    assert_fails(Subscriber::<Plain<elsewhere::Wheels>>::new("intra://wheels"), "publishes Plain<Wheels, 8>");
    let _points = Publisher::<Cdr<PointStamped>>::new("intra://points").unwrap();
    assert_fails(Subscriber::<Cdr<elsewhere::PointStamped>>::new("intra://points"), "with different fields");
}

/// One message of each kind. tests/data has their byte forms as the first release wrote them.
fn specimens() -> Vec<(&'static str, String, Owned<AnyMessage>)> {
    let mut grid = OccupancyGrid::new(3, 2, DType::U16, 0.05).with_origin(1.0, 2.0, 0.0);
    (grid.map_id, grid.load_time) = (Text::new("floor 1").unwrap(), 9);
    let mut sound = AudioFrame::new(AudioFormat::S24, 44_100, 2, 5);
    (sound.planar, sound.codec, sound.language) =
        (true, Text::new("pcm").unwrap(), Text::new("en-GB").unwrap());
    let tensor = Tensor::strided(&[2, 3], &[-3, 1], 3, DType::Bf16)
        .and_then(|tensor| tensor.with_name("boxes")?.with_layout("NC"));
    let frame = CameraFrame::new(5, 3, PixelFormat::Nv21)
        .with_row_alignment(8)
        .with_color(ColorSpace::Bt709)
        .with_channel(2);
    let cloud = PointCloud::organized(lidar(DType::F32), 3, 2)
        .quantized(Extent::around_origin(9.0))
        .unwrap()
        .in_columns()
        .with_dropped(4);
    let messages: [(_, &str, AnyMessage); 9] = [
        ("raw", "RawData", RawData::new(5).into()),
        ("tensor", "Tensor", tensor.unwrap().into()),
        ("frame", "CameraFrame", frame.into()),
        ("cloud", "PointCloud", cloud.into()),
        ("grid", "OccupancyGrid", grid.into()),
        (
            "objects",
            "ObjectArray",
            ObjectArray::new(2).with_source_id("front").unwrap().with_channel(1).into(),
        ),
        ("sound", "AudioFrame", sound.into()),
        ("plain", "Plain<Wheels, 8>", Records { size: 8, count: 2 }.into()),
        ("struct", "std_msgs/msg/Int32", Encoded { len: 8 }.into()),
    ];
    let fill = |(file, name, message): (_, &str, AnyMessage)| {
        let mut owned = Owned::new(message).unwrap();
        owned.edit().bytes_mut().iter_mut().zip(0_u32..).for_each(|(byte, index)| *byte = index as u8);
        owned.header = Header {
            frame_id: Text::new("base").unwrap(),
            seq: 1,
            publisher_id: 2,
            time_meas: 3,
            time_pub: 4,
        };
        (file, name.to_owned(), owned)
    };
    messages.map(fill).into()
}

#[test]
fn stored_byte_forms_still_open() {
    for (file, name, owned) in specimens() {
        let stored = std::fs::read(format!("{}/tests/data/{file}.zlms", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (view, found) = View::<AnyMessage>::from_bytes_named(&stored).unwrap();
        assert_eq!((view, found), (owned.read(), name.as_str()));
        assert_eq!(view.bytes().as_ptr_range().end, stored.as_ptr_range().end, "the payload is not copied");
    }
}

#[test]
fn owned_messages_are_published_and_samples_copied() {
    for (_, name, owned) in specimens() {
        let mut subscriber = Subscriber::<AnyMessage>::new("intra://owned").unwrap();
        let publisher = Publisher::with_type("intra://owned", name.as_str()).unwrap();
        publisher.publish(owned.read()).unwrap();
        let copy = subscriber.recv().unwrap().copy().unwrap();
        let stats = publisher.stats().unwrap();
        assert_eq!((stats.copies, stats.free_slots), (1, stats.slots));
        assert_eq!(
            (*copy, copy.read().bytes(), copy.header.frame_id.as_str(), copy.header.time_meas),
            (*owned, owned.read().bytes(), "base", 3)
        );
        assert_eq!(
            View::<AnyMessage>::from_bytes(&copy.read().to_bytes_as(&name).unwrap()).unwrap(),
            copy.read()
        );
    }
}

#[test]
fn a_peers_quantisation_scale_has_to_be_finite() {
    let quantization = Quantization { scale: 0.3, zero_point: 0 };
    let tensor = Tensor::new(&[], DType::U8).unwrap().with_quantization(quantization).unwrap();
    let mut bytes = View::new(tensor, &[0_u8]).unwrap().to_bytes().unwrap();
    let at = bytes.windows(8).position(|window| window == quantization.scale.to_le_bytes()).unwrap();
    bytes[at..][..8].copy_from_slice(&f64::NAN.to_le_bytes());
    assert_fails(View::<Tensor>::from_bytes(&bytes), "must be finite");
}

#[test]
fn broken_byte_forms_are_errors() {
    let mut random = fastrand::Rng::with_seed(5);
    for (_, name, owned) in specimens() {
        let bytes = owned.read().to_bytes_as(&name).unwrap();
        assert!((0..bytes.len()).all(|len| View::<AnyMessage>::from_bytes(&bytes[..len]).is_err()));
        assert_fails(View::<AnyMessage>::from_bytes(&[&bytes[..], &[0]].concat()), "instead of");
        assert_fails(View::<Plain<u8>>::from_bytes(&bytes), &format!("are a {name}, not"));
        assert_fails(
            View::<AnyMessage>::from_bytes(&[b"ZLMS\x02", &bytes[5..]].concat()),
            "install a later one",
        );
        for _ in 0..20_000 {
            let mut changed = bytes.clone();
            (0..2).for_each(|_| {
                changed[random.usize(..bytes.len())] = *random.choice(&[0, 1, 2, 7, 127, 255]).unwrap()
            });
            let Ok(view) = View::<AnyMessage>::from_bytes(&changed) else { continue };
            assert_eq!(view.copy().unwrap().read().bytes(), view.bytes());
            if let AnyMessage::PointCloud(cloud) = *view {
                let view = view.with(cloud).unwrap();
                cloud.schema().fields().iter().for_each(|field| _ = view.field(&field.name).unwrap().count());
                let _ = (view.to_xyz(), view.copy().unwrap().edit().downsample(1.0));
            }
        }
    }
}
