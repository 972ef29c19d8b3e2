//! The `zerolane` command, as a user runs it.

use std::process::Command;

use image::{DynamicImage, ImageBuffer, Luma, Rgb};
use rustix::process::Signal;
use serde_json::{Value, json};
use zerolane::{CameraFrame, DType, PixelFormat, Publisher, Tensor};

use crate::harness::*;

tests! {
    demo_moves_a_photo_with_nothing_wrong_lost_or_copied: [ALL],
    pictures_survive_pub_and_echo: [ALL],
    pictures_are_turned_upright: [HOST],
    echo_saves_frames_as_they_look: [HOST],
    echo_shows_and_saves_tensors: [HOST],
    echo_shows_and_saves_every_kind_of_message: [&["host", "orin", "gpu"]],
    bench_compares_the_paths: [&["host", "discrete"]],
    ctrl_c_ends_commands_cleanly: [HOST],
    failures_are_one_line_with_the_cause: [HOST],
}

pub fn zerolane(arguments: &[&str]) -> Command {
    let bundled = beside_this_program("zerolane");
    let mut command =
        Command::new(if bundled.exists() { bundled } else { env!("CARGO_BIN_EXE_zerolane").into() });
    command.args(arguments);
    command
}

pub fn rows(arguments: &[&str]) -> Vec<Value> {
    let output = zerolane(arguments).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
pub fn assert_has(row: &Value, expected: Value) {
    assert!(
        expected.as_object().unwrap().iter().all(|(key, value)| row[key] == *value),
        "{row} is not {expected}"
    );
}

#[track_caller]
pub fn fails_with(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    let last = errors.lines().last().unwrap_or_default();
    assert!(
        !output.status.success() && last.starts_with("zerolane: ") && last.contains(cause),
        "{command:?} said {errors}"
    );
}

fn device() -> &'static str {
    if backend() == "host" { "cpu" } else { "cuda:0" }
}

fn photo() -> DynamicImage {
    ImageBuffer::from_fn(641, 403, |x, y| Rgb([(x * y) as u8, (x + y) as u8, (x ^ y) as u8])).into()
}

fn demo_moves_a_photo_with_nothing_wrong_lost_or_copied() {
    photo().save_with_format("My Photo.JPG", image::ImageFormat::Jpeg).unwrap();
    let rows = rows(&["demo", "--image", "My Photo.JPG", "--frames", "30"]);
    let expected =
        json!({"device": device(), "frames": 30, "bytes": 641 * 403 * 3, "wrong": 0, "lost": 0, "copies": 0});
    assert_has(&rows[0], expected);
    assert!(rows[0]["p50_us"].as_f64().unwrap() > 0.0);
}

fn pictures_are_turned_upright() {
    use image::codecs::{jpeg::JpegEncoder, png::PngEncoder, webp::WebPEncoder};
    // One TIFF entry: the orientation is 6, a quarter turn clockwise.
    const EXIF: &[u8] = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    fn save(mut encoder: impl image::ImageEncoder, exif: &[u8]) {
        encoder.set_exif_metadata(exif.into()).unwrap();
        encoder.write_image(&[0, 0, 0, 255, 255, 255], 2, 1, image::ExtendedColorType::Rgb8).unwrap();
    }
    let mut files = [const { Vec::new() }; 5];
    save(JpegEncoder::new(&mut files[0]), &EXIF[6..]);
    save(WebPEncoder::new_lossless(&mut files[1]), &EXIF[6..]);
    save(WebPEncoder::new_lossless(&mut files[2]), EXIF);
    files[3..].iter_mut().for_each(|file| save(PngEncoder::new(file), &EXIF[6..]));
    // ImageMagick has the chunk last, ahead of the end's 12 bytes.
    let (start, end) =
        (files[4].windows(4).position(|name| name == b"eXIf").unwrap() - 4, files[4].len() - 12);
    files[4][start..end].rotate_left(12 + EXIF.len() - 6);
    for file in files {
        std::fs::write("Turned Photo.JPG", file).unwrap();
        let picture = zerolane::pipeline::Picture::load("Turned Photo.JPG".as_ref()).unwrap();
        assert_eq!((picture.frame.width(), picture.frame.height()), (1, 2));
        assert!(picture.bytes[0] < 50 && picture.bytes[3] > 200);
    }
}

fn pictures_survive_pub_and_echo() {
    let grey16 = ImageBuffer::from_fn(7, 5, |x, y| Luma([(x * 9000 + y) as u16])).into();
    let pictures: [DynamicImage; 4] =
        [photo(), photo().into_luma8().into(), photo().into_rgba8().into(), grey16];
    let files = ["0.png", "1.png", "2.png", "3.png"];
    pictures.iter().zip(files).for_each(|(picture, file)| picture.save(file).unwrap());
    let camera = Peer::from(
        zerolane(&["pub", "cam", "--count", "4", "--wait-for", "1", "--rate", "0", "--image"]).args(files),
    );
    let rows = rows(&["echo", "cam?qos=reliable", "--count", "4", "--save", "out"]);
    for (seq, (picture, format)) in pictures.iter().zip(["rgb8", "mono8", "rgba8", "mono16"]).enumerate() {
        let bytes = picture.as_bytes().len();
        assert_has(
            &rows[seq],
            json!({"type": "CameraFrame", "seq": seq, "device": device(), "bytes": bytes, "format": format}),
        );
        assert!(image::open(rows[seq]["saved"].as_str().unwrap()).unwrap() == *picture);
    }
    camera.join();
}

fn echo_saves_frames_as_they_look() {
    use PixelFormat::*;
    // Pure red, in limited-range BT.601.
    let (y, u, v) = (81, 90, 240);
    let camera = Publisher::new("cam?qos=latched").unwrap();
    for (format, planes) in [
        (Bgr8, &[&[0, 0, 254][..]][..]),
        (Rgb8Planar, &[&[254], &[0], &[0]]),
        (Nv12, &[&[y], &[u, v]]),
        (Nv21, &[&[y], &[v, u]]),
        (Nv24, &[&[y], &[u, v]]),
        (Yuv420p, &[&[y], &[u], &[v]]),
        (Yuv422p, &[&[y], &[u], &[v]]),
        (Yuyv, &[&[y, u, y, v]]),
        (Uyvy, &[&[u, y, v, y]]),
        (Yvyu, &[&[y, v, y, u]]),
        (Vyuy, &[&[v, y, u, y]]),
    ] {
        let mut loan = camera.loan(CameraFrame::new(5, 3, format).with_row_alignment(64)).unwrap();
        loan.bytes_mut().unwrap().fill(7);
        for (index, values) in planes.iter().enumerate() {
            loan.plane_mut::<u8>(index)
                .unwrap()
                .iter_mut()
                .zip(values.iter().cycle())
                .for_each(|(byte, value)| *byte = *value);
        }
        loan.publish().unwrap();
        let saved =
            image::open(rows(&["echo", "cam", "--count", "1", "--save", "."])[0]["saved"].as_str().unwrap())
                .unwrap();
        assert_eq!(saved.as_bytes(), [254, 0, 0].repeat(15), "{format}");
    }
}

fn echo_shows_and_saves_tensors() {
    let transposed =
        Tensor::strided(&[3, 2], &[1, 3], 0, DType::I16).unwrap().with_name("\x1b[31mboxes").unwrap();
    let model = Publisher::new("out?qos=latched").unwrap();
    model.publish_from(transposed, &[0_i16, 1, 2, 3, 4, 5]).unwrap();
    let text =
        String::from_utf8(zerolane(&["echo", "out", "--count", "1", "--save", "."]).output().unwrap().stdout)
            .unwrap();
    assert!(text.contains("shape=[3,2]") && text.contains("\\u{1b}[31mboxes"), "{text}");
    let file = std::fs::read("000000.npy").unwrap();
    assert!(
        file.starts_with(
            b"\x93NUMPY\x01\x00\x76\x00{'descr': '<i2', 'fortran_order': False, 'shape': (3,2,)}"
        )
    );
    assert_eq!(file[128..], *bytemuck::cast_slice::<i16, u8>(&[0, 3, 1, 4, 2, 5]));
    assert_has(&rows(&["echo", "out", "--count", "1", "--save", "."])[0], json!({"saved": "./000000-1.npy"}));
}

fn bench_compares_the_paths() {
    let rows = rows(&["bench", "--quick", "--report", "report.html"]);
    assert_eq!(rows.len(), if backend() == "host" { 4 } else { 16 });
    let page = std::fs::read_to_string("report.html").unwrap();
    assert_eq!((page.matches("<svg").count(), page.matches("<circle").count()), (3, 3 * rows.len()));
    assert_eq!(
        (page.contains("fake GPU"), page.contains("Not timed")),
        (backend() != "host", backend() == "host")
    );
    assert!(!page.contains("http") && !page.contains("src="));
    for row in rows {
        assert_eq!(row["copies_per_frame"], if row["system"] == "gpu-host-round-trip" { 2.0 } else { 0.0 });
        assert!(
            ["bytes", "p50_us", "p99_us", "per_second", "cpu_us_per_frame"]
                .iter()
                .all(|key| row[key].as_f64().unwrap() > 0.0),
            "{row}"
        );
    }
}

fn ctrl_c_ends_commands_cleanly() {
    let camera = Peer::from(&mut zerolane(&["pub", "cam?qos=sensor", "--pattern", "64x48"]));
    let mut echo = Peer::from(&mut zerolane(&["echo", "cam"]));
    assert!(echo.line().contains("width=64 height=48 format=rgb8"));
    for command in [camera, echo] {
        command.signal(Signal::INT);
        command.join();
    }
    assert_eq!(std::fs::read_dir("run").unwrap().count(), 0);
}

fn failures_are_one_line_with_the_cause() {
    photo().save("whole.jpg").unwrap();
    std::fs::write("half.jpg", &std::fs::read("whole.jpg").unwrap()[..5000]).unwrap();
    std::fs::write("notes.png", "not a picture").unwrap();
    for (arguments, cause) in [
        (&["echo", "http://cam"][..], "valid are shm, intra"),
        (&["echo", "cam?dept=1"], "valid are qos, depth"),
        (&["echo", "cam", "--timeout", "0.3"], "timed out after 300ms"),
        (&["demo", "--image", "missing.png"], "No such file"),
        (&["demo", "--image", "half.jpg"], "cut off"),
        (&["echo", "intra://cam"], "use shm://"),
        (&["demo", "--image", "notes.png"], "cannot read \"notes.png\""),
        (&["pub", "cam", "--pattern", "8x8", "--device", "cuda"], "no GPU"),
        (&["pub", "cam", "--pattern", "8by8"], "such as 1920x1080"),
        (&["pub", "cam"], "--pattern"),
        (&["bench", "--report", "missing/report.html"], "cannot write"),
        (&["pub", "cam?pool=1KiB", "--pattern", "640x480", "--device", "cpu"], "raise pool="),
    ] {
        fails_with(&mut zerolane(arguments), cause);
    }
}

fn echo_shows_and_saves_every_kind_of_message() {
    use zerolane::*;
    fn echo<T: Message>(message: &Owned<T>) -> (serde_json::Value, Vec<u8>) {
        let publisher = Publisher::<T>::new("any?qos=latched").unwrap();
        let mut loan = publisher.loan_on(&crate::rig::Rig::new().stream, **message).unwrap();
        loan.write(message.read().bytes()).unwrap();
        loan.publish().unwrap();
        let row = rows(&["echo", "any", "--count", "1", "--save", "."]).remove(0);
        assert_eq!(row["device"], device());
        let file = std::fs::read(row["saved"].as_str().unwrap()).unwrap();
        (row, file)
    }
    let schema = PointSchema::xyz(DType::F64, &[("ring", DType::U8)]).unwrap();
    let mut cloud = Owned::new(
        PointCloud::with_capacity(schema, 9).quantized(Extent::around_origin(2.0)).unwrap().in_columns(),
    )
    .unwrap();
    assert_has(&echo(&cloud).0, json!({"type": "PointCloud", "points": 0}));
    [[2.0, 0.0, -2.0], [3.0; 3]].into_iter().for_each(|xyz| _ = cloud.edit().push(xyz).unwrap());
    let (row, file) = echo(&cloud);
    assert_has(&row, json!({"points": 1, "dropped": 1, "columns": true}));
    let header =
        "VERSION 0.7\nFIELDS x y z ring\nSIZE 4 4 4 1\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 1\nHEIGHT 1\n";
    assert!(
        file.starts_with(header.as_bytes())
            && file.ends_with(&[bytemuck::cast_slice(&[2_f32, 0.0, -2.0]), &[0][..]].concat())
    );

    let grid = Owned::new(OccupancyGrid::new(3, 2, DType::F32, 0.05)).unwrap();
    assert_has(&echo(&grid).0, json!({"width": 3, "resolution": 0.05, "occupied_threshold": 0.65}));
    let mut list = Owned::new(ObjectArray::with_capacity(2)).unwrap();
    assert_has(&echo(&list).0, json!({"bytes": 0, "objects": []}));
    list.edit()
        .push(Object { score: 0.1, ..Object::default() }.with_state(Motion::Moving, Sensor::Lidar))
        .unwrap();
    assert_has(&echo(&list).0["objects"][0], json!({"score": 0.1, "motion": "moving", "source": "lidar"}));

    let mut frame = AudioFrame::new(AudioFormat::S16, 8000, 2, 2);
    frame.planar = true;
    let (row, file) = echo(&View::new(frame, &[1_i16, 2, 3, 4]).unwrap().copy().unwrap());
    assert_has(&row, json!({"format": "s16", "rate": 8000}));
    assert_eq!(file, *b"RIFF\x2c\0\0\0WAVEfmt \x10\0\0\0\x01\0\x02\0\x40\x1f\0\0\0\x7d\0\0\x04\0\x10\0data\x08\0\0\0\x01\0\x03\0\x02\0\x04\0");
    assert_has(
        &echo(&View::new(Plain::<[u8; 2]>::one(), &[10_u8, 255]).unwrap().copy().unwrap()).0,
        json!({"type": "Plain<[u8; 2], 2>", "count": 1}),
    );

    // The command has never seen this type.
    zerolane::messages! { "my_robot/msg"; struct Cell { volts: [f32; 2], ok: bool } struct Battery { cells: Vec<Cell> } }
    let battery = Battery { cells: vec![Cell { volts: [3.7, f32::INFINITY], ok: true }] };
    let (row, file) =
        echo(&View::new(Cdr::of(&battery).unwrap(), &battery.to_cdr().unwrap()).unwrap().copy().unwrap());
    assert_has(
        &row,
        json!({"type": "my_robot/msg/Battery", "value": {"cells": [{"volts": [3.7, "inf"], "ok": true}]}}),
    );
    assert_eq!(Battery::from_cdr(&file).unwrap(), battery);
}
