//! What other programs may send.

use super::Form;
use crate::message::msgs::sensor_msgs::{CompressedImage, Image, PointCloud2, PointField};
use crate::message::msgs::{containers, nav_msgs};
use crate::message::{AnyMessage, DType, MessageType, OccupancyGrid, PixelFormat, Struct, View};

fn read(form: Form, value: &impl Struct) -> crate::Result<(AnyMessage, Vec<u8>)> {
    let cdr = value.to_cdr()?;
    form.read(&"".into(), &cdr).map(|read| (read.message, read.payload.into_owned()))
}

fn cloud() -> PointCloud2 {
    let fields = vec![PointField { name: "x".into(), offset: 1, datatype: PointField::UINT16, count: 1 }];
    PointCloud2 {
        height: 2,
        width: 1,
        fields,
        point_step: 3,
        row_step: 4,
        data: vec![0, 1, 2, 0, 0, 3, 4, 0],
        ..Default::default()
    }
}

#[test]
fn drivers_quirks_are_understood() {
    assert_eq!(
        read(Form::PointCloud2, &PointCloud2 { is_bigendian: true, ..cloud() }).unwrap().1,
        [0, 2, 1, 0, 0, 4, 3, 0]
    );
    assert_eq!(
        read(Form::PointCloud2, &PointCloud2 { row_step: 1, ..cloud() }).unwrap().1,
        [0, 1, 2, 0, 0, 3]
    );
    let image = Image {
        height: 2,
        width: 2,
        encoding: "8UC1".into(),
        step: 0,
        data: vec![1, 2, 3, 4],
        ..Default::default()
    };
    assert_eq!(read(Form::Image, &image).unwrap().1, image.data);
    assert!(
        read(Form::Image, &Image { height: 3, step: 2, ..image })
            .unwrap_err()
            .to_string()
            .contains("its data has 4")
    );
    let compressed = |format: &str| {
        read(Form::CompressedImage, &CompressedImage { format: format.into(), ..Default::default() })
    };
    assert!(
        matches!(compressed("rgb8; jpeg compressed bgr8"), Ok((AnyMessage::CameraFrame(frame), _)) if frame.format() == PixelFormat::Jpeg)
    );
    assert!(compressed("16UC1; compressedDepth png").is_err());
}

#[test]
fn a_resolution_beyond_float32_does_not_go_out_as_0_or_infinity() {
    for resolution in [1e-60, 1e60] {
        let grid = AnyMessage::from(OccupancyGrid::new(1, 1, DType::I8, resolution));
        let written = Form::OccupancyGrid.write(grid.kind(), &View::new(grid, &[0_u8]).unwrap());
        assert!(written.is_err_and(|error| error.to_string().contains("float32")));
        assert_eq!(Form::exact(grid.kind(), &grid), Form::Container);
    }
}

#[test]
fn changed_bytes_are_an_error_or_go_out_again() {
    let image = Image {
        height: 2,
        width: 2,
        encoding: "nv12".into(),
        step: 4,
        data: vec![0; 12],
        ..Default::default()
    };
    let tensor = containers::Tensor {
        dtype: "int16".into(),
        shape: vec![2],
        strides: vec![1],
        data: vec![0; 4],
        ..Default::default()
    };
    let sound = containers::AudioFrame {
        format: "u8".into(),
        rate: 1,
        channels: 1,
        samples: 1,
        data: vec![0],
        ..Default::default()
    };
    let info = nav_msgs::MapMetaData { resolution: 1.0, width: 1, height: 1, ..Default::default() };
    let seeds = [
        (Form::Image, image.to_cdr()),
        (Form::PointCloud2, PointCloud2 { is_bigendian: true, ..cloud() }.to_cdr()),
        (Form::Tensor, tensor.to_cdr()),
        (Form::AudioFrame, sound.to_cdr()),
        (Form::OccupancyGrid, nav_msgs::OccupancyGrid { info, data: vec![0], ..Default::default() }.to_cdr()),
    ];
    let (mut random, unnamed) = (fastrand::Rng::with_seed(11), MessageType::from(""));
    for (form, cdr) in seeds.map(|(form, cdr)| (form, cdr.unwrap())) {
        assert!(form.read(&unnamed, &cdr).is_ok());
        for _ in 0..30_000 {
            let mut changed = cdr.clone();
            for _ in 0..random.usize(1..4) {
                let (at, byte) = (random.usize(..cdr.len()), *random.choice(&[0, 1, 2, 128, 255]).unwrap());
                changed[at..].iter_mut().take(random.usize(1..9)).for_each(|place| *place = byte);
            }
            let Ok(read) = form.read(&unnamed, &changed) else { continue };
            let view = View::new(read.message, &read.payload).unwrap();
            let again = form.write(read.message.kind(), &view).unwrap().in_a_row().concat();
            assert_eq!(form.read(&unnamed, &again).unwrap().message.kind(), read.message.kind());
        }
    }
}
