//! Models on samples' own memory, and `zerolane infer`.

use std::time::Duration;

use serde_json::json;
use zerolane::*;

use crate::command::{assert_has, fails_with, rows, zerolane};
use crate::harness::*;
use crate::models;
use crate::preprocessing::{floats, pair, sample_of};
use crate::rig::*;

tests! {
    a_model_runs_on_samples_and_into_loans: [ALL] + "onnx",
    an_output_of_unknown_shape_is_a_counted_copy: [ALL] + "onnx",
    a_size_may_belie_its_name: [ALL] + "onnx",
    an_input_loan_can_be_written_again_at_once: [DEVICE] + "onnx",
    what_does_not_fit_the_model_is_refused: [HOST] + "onnx",
    a_provider_that_cannot_start_is_an_error: [&["discrete"]] + "onnx",
    a_delayed_producer_changes_no_result: [DEVICE] + "onnx",
    infer_classifies_frames: [ALL] + "onnx",
    infer_says_what_is_missing: [HOST] + "onnx",
}

fn a_model_runs_on_samples_and_into_loans() {
    let rig = Rig::new();
    let providers: &[_] = match backend().as_str() {
        "host" => &[Provider::Cpu],
        "gpu" => &[Provider::Cuda],
        _ => &[Provider::Cuda, Provider::TensorRt],
    };
    for &provider in providers {
        let options = ModelOptions { provider: Some(provider), ..Default::default() };
        let mut model = Model::load(models::arithmetic(), &rig.stream, &options).unwrap();
        let (outputs, mut results) = pair("results");
        let (a, b) = (
            Tensor::new(&[2, 3], DType::F32).unwrap(),
            Tensor::strided(&[2, 3], &[3, 1], 1, DType::F32).unwrap(),
        );
        let a = sample_of(&rig, a, &[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let b = sample_of(&rig, b, &[-1.0_f32, 2.0, 2.0, 2.0, 3.0, 3.0, 3.0]);
        let crossed = fake_counter("fake_cuda_host_bytes");
        for loan in model.run([&a, &b], |_, tensor| outputs.loan_on(&rig.stream, tensor)).unwrap() {
            loan.publish().unwrap();
        }
        drop((a, b));
        let (sum, product) = (next(&mut results), next(&mut results));
        assert_eq!((fake_counter("fake_cuda_host_bytes"), outputs.stats().unwrap().copies), (crossed, 0));
        assert_eq!(
            (sum.name(), sum.model_id(), sum.shape(), sum.header().time_meas),
            ("sum", "arithmetic", &[2, 3][..], 42)
        );
        assert_eq!(floats(&sum), [3.0, 4.0, 5.0, 7.0, 8.0, 9.0]);
        assert_eq!(floats(&product), [2.0, 4.0, 6.0, 12.0, 15.0, 18.0]);
    }
}

fn an_output_of_unknown_shape_is_a_counted_copy() {
    let (rig, (outputs, mut results)) = (Rig::new(), pair("results"));
    let mut model = Model::load(models::nonzero(), &rig.stream, &ModelOptions::default()).unwrap();
    for (values, expected) in [([0.0_f32, 7.0, 0.0, 7.0], &[1_i64, 3][..]), ([0.0; 4], &[])] {
        let input = sample_of(&rig, Tensor::new(&[4], DType::F32).unwrap(), &values);
        model
            .run([&input], |_, tensor| outputs.loan_on(&rig.stream, tensor))
            .unwrap()
            .remove(0)
            .publish()
            .unwrap();
        assert_eq!(outputs.stats().unwrap().copies, 1);
        let found = next(&mut results);
        assert_eq!(
            (found.shape(), &found.to_vec().unwrap()[..]),
            (&[1, expected.len()][..], bytemuck::cast_slice(expected))
        );
    }
}

fn a_size_may_belie_its_name() {
    let (rig, (outputs, mut results)) = (Rig::new(), pair("results"));
    let mut model = Model::load(models::misnamed(), &rig.stream, &ModelOptions::default()).unwrap();
    let input =
        sample_of(&rig, Tensor::new(&[2, 3], DType::F32).unwrap(), &[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    for copies in [2, 3] {
        model
            .run([&input], |_, tensor| outputs.loan_on(&rig.stream, tensor))
            .unwrap()
            .remove(1)
            .publish()
            .unwrap();
        let turned = next(&mut results);
        assert_eq!((turned.shape(), floats(&turned)), (&[3, 2][..], vec![1.0, 4.0, 2.0, 5.0, 3.0, 6.0]));
        assert_eq!(outputs.stats().unwrap().copies, copies);
    }
}

fn an_input_loan_can_be_written_again_at_once() {
    let (rig, writer, (outputs, mut results)) = (Rig::new(), Stream::new(0).unwrap(), pair("results"));
    let mut model = Model::load(models::misnamed(), &rig.stream, &ModelOptions::default()).unwrap();
    let (one, scratch) =
        (Tensor::new(&[1, 1], DType::F32).unwrap(), Publisher::new("intra://scratch").unwrap());
    let (later, mut input) = (sample_of(&rig, one, &[2.0_f32]), scratch.loan_on(&writer, one).unwrap());
    input.write(&1_f32.to_ne_bytes()[..]).unwrap();
    rig.delay(50);
    let mut loans = model.run([&mut input], |_, tensor| outputs.loan_on(&rig.stream, tensor)).unwrap();
    input.write(later.device(&writer).unwrap()).unwrap();
    loans.remove(0).publish().unwrap();
    assert_eq!(floats(&next(&mut results)), [-1.0]);
}

fn what_does_not_fit_the_model_is_refused() {
    let (rig, outputs) = (Rig::new(), Publisher::new("results").unwrap());
    let mut model = Model::load(models::arithmetic(), &rig.stream, &ModelOptions::default()).unwrap();
    let zeros = |tensor: Result<Tensor>| {
        let tensor = tensor.unwrap();
        sample_of(&rig, tensor, &vec![0_u8; tensor.payload_len().unwrap()])
    };
    let right = zeros(Tensor::new(&[2, 3], DType::F32));
    for (wrong, cause) in [
        (Tensor::new(&[2, 4], DType::F32), "takes \"b\" as float32 [n, 3], and not float32 [2, 4]"),
        (Tensor::new(&[6], DType::F32), "not float32 [6]"),
        (Tensor::new(&[2, 3], DType::F16), "not float16"),
        (Tensor::strided(&[2, 3], &[4, 1], 0, DType::F32), "it has to be dense"),
        (Tensor::new(&[5, 3], DType::F32), "cannot run the model"),
    ] {
        assert_fails(model.run([&right, &zeros(wrong)], |_, tensor| outputs.loan(tensor)), &[cause]);
    }
    assert_fails(model.run([&right], |_, tensor| outputs.loan(tensor)), &["was given 1 tensors"]);
    let small = Tensor::new(&[1], DType::F32).unwrap();
    assert_fails(
        model.run([&right, &right], |_, _| outputs.loan(small)),
        &["output \"sum\" needs a loan of"],
    );
    assert_eq!(model.run([&right, &right], |_, tensor| outputs.loan(tensor)).unwrap().len(), 2);
}

fn a_provider_that_cannot_start_is_an_error() {
    let infer = |provider| zerolane(&["infer", "cam", "--model", models::colours(), "--provider", provider]);
    fails_with(infer("cuda").env("FAKE_ORT_LACKS_CUDNN", "1"), "cannot start the cuda provider: libcudnn");
    fails_with(infer("tensorrt").env("FAKE_ORT_LACKS_CUDNN", "1"), "cannot start the tensorrt provider");
    fails_with(infer("cuda").env("CUDA_VISIBLE_DEVICES", ""), "the cuda provider cannot start: no GPU");
    if std::fs::read_dir(onnx_library().parent().unwrap())
        .unwrap()
        .all(|file| !file.unwrap().path().ends_with("libonnxruntime_providers_cuda.so"))
    {
        fails_with(infer("cuda").env("ORT_DYLIB_PATH", onnx_library()), "install onnxruntime-gpu");
    }
}

/// Scenario 5. Frames are published 20 ms before they are drawn, and preprocessed on another stream than the model's.
fn a_delayed_producer_changes_no_result() {
    fn frame() -> CameraFrame {
        CameraFrame::new(96, 64, PixelFormat::Nv12)
    }
    fn rig() -> Rig {
        Rig::sized(frame().payload_len().unwrap())
    }
    let mut frames = Subscriber::<CameraFrame>::new("cam").unwrap();
    let camera = Peer::start(|| {
        let (rig, camera) = (rig(), Publisher::new("cam").unwrap());
        for number in 0..24 {
            let mut loan = camera.loan_on(rig.gpu(), frame()).unwrap();
            rig.delay(20);
            rig.pattern.draw(&mut loan, 7 * number).unwrap();
            loan.publish().unwrap();
        }
        await_parent();
    });
    let (rig, model_stream, preprocess) = (rig(), Stream::new(0).unwrap(), Preprocess::imagenet(48, 32));
    let mut model = Model::load(models::colours(), &model_stream, &ModelOptions::default()).unwrap();
    let ((outputs, mut results), scratch) =
        (pair("scores?depth=32"), Publisher::new("intra://scratch").unwrap());
    let crossed = fake_counter("fake_cuda_host_bytes");
    for _ in 0..24 {
        let mut tensor = scratch.loan_on(rig.gpu(), preprocess.tensor(1).unwrap()).unwrap();
        rig.delay(10);
        preprocess.run(&next(&mut frames), &mut tensor, 0).unwrap();
        model
            .run([&mut tensor], |_, tensor| outputs.loan_on(&model_stream, tensor))
            .unwrap()
            .remove(0)
            .publish()
            .unwrap();
    }
    assert_eq!((fake_counter("fake_cuda_host_bytes"), frames.stats().unwrap().copies), (crossed, 0));
    camera.join();

    let (host, (drawn, mut pictures)) =
        (Rig::on(None, frame().payload_len().unwrap()), pair("intra://drawn"));
    let (mut model, mut previous) =
        (Model::load(models::colours(), &host.stream, &ModelOptions::default()).unwrap(), Vec::new());
    let differ = |a: &[f32], b: &[f32]| a.iter().zip(b).any(|(a, b)| (a - b).abs() > 1e-4);
    for number in 0..24 {
        let (mut loan, mut tensor) =
            (drawn.loan(frame()).unwrap(), scratch.loan(preprocess.tensor(1).unwrap()).unwrap());
        host.pattern.draw(&mut loan, 7 * number).unwrap();
        loan.publish().unwrap();
        preprocess.run(&next(&mut pictures), &mut tensor, 0).unwrap();
        let mut scores = model.run([&mut tensor], |_, tensor| scratch.loan(tensor)).unwrap();
        let expected = scores[0].slice_mut::<f32>().unwrap().to_vec();
        assert!(
            !differ(&floats(&results.recv_timeout(Duration::from_secs(5)).unwrap()), &expected),
            "frame {number}"
        );
        assert!(number == 0 || differ(&expected, &previous), "a stale frame would pass");
        previous = expected;
    }
}

/// A blue, a red and a green picture.
pub fn colour_pictures() -> [&'static str; 3] {
    [("blue.png", [9, 40, 200]), ("red.png", [200, 40, 9]), ("green.png", [40, 200, 9])].map(
        |(file, colour)| {
            image::RgbImage::from_pixel(101, 67, image::Rgb(colour)).save(file).unwrap();
            file
        },
    )
}

fn infer_classifies_frames() {
    std::fs::write("labels.txt", "\u{feff}red\r\ngreen\r\nblue\r\n").unwrap();
    let mut scores = Subscriber::<Tensor>::new("scores").unwrap();
    let camera = Peer::from(
        zerolane(&["pub", "cam", "--count", "3", "--wait-for", "1", "--image"]).args(colour_pictures()),
    );
    let model = models::colours();
    let rows = rows(&[
        "infer",
        "cam",
        "--model",
        model,
        "--count",
        "3",
        "--top",
        "2",
        "--publish",
        "scores",
        "--labels",
        "labels.txt",
    ]);
    let provider = if backend() == "host" { "cpu" } else { "cuda" };
    assert_has(
        &rows[0],
        json!({"seq": 0, "top": [2, 1], "labels": ["blue", "green"], "copies": 0, "provider": provider}),
    );
    assert_has(&rows[1], json!({"seq": 1, "top": [0, 1], "labels": ["red", "green"], "copies": 0}));
    assert_has(&rows[2], json!({"seq": 2, "top": [1, 0], "copies": 0}));
    let blue = next(&mut scores);
    assert_eq!(blue.header().frame_id, "camera");
    assert!((floats(&blue)[2] - (200.0 / 255.0 - 0.406) / 0.225).abs() < 1e-3);
    camera.join();

    std::fs::write("labels.txt", "background\nred\ngreen\nblue\n").unwrap();
    let _camera = Peer::from(&mut zerolane(&["pub", "cam", "--pattern", "8x8"]));
    let shifted = zerolane(&["infer", "cam", "--model", model, "--labels", "labels.txt", "--count", "1"])
        .output()
        .unwrap();
    assert!(
        shifted.stdout.is_empty()
            && String::from_utf8_lossy(&shifted.stderr).contains("3 classes, but the labels have 4")
    );
}

fn infer_says_what_is_missing() {
    let infer = |model| zerolane(&["infer", "cam", "--model", model]);
    std::fs::write("notes.onnx", "not a model").unwrap();
    fails_with(&mut infer("missing.onnx"), "No such file");
    fails_with(&mut infer("notes.onnx"), "as an ONNX model");
    fails_with(&mut infer(models::arithmetic()), "needs as many inputs");
    fails_with(infer(models::colours()).env("ORT_DYLIB_PATH", "notes.onnx"), "pip install onnxruntime");
    fails_with(
        infer(models::colours()).env_remove("ORT_DYLIB_PATH").env("PATH", ""),
        "pip install onnxruntime",
    );
}
