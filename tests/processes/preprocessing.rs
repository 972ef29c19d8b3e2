//! Preprocessing on samples' own memory. bindings/python/tests checks the pixels against OpenCV.

use zerolane::*;

use crate::harness::*;
use crate::pattern::Pattern;
use crate::rig::*;

tests! {
    four_cameras_fill_one_tensor: [ALL],
    bytes_are_rounded_half_up: [ALL],
    the_kernel_and_the_cpu_agree: [DEVICE],
}

pub fn floats(sample: &Sample<Tensor>) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&sample.to_vec().unwrap())
}

pub fn pair<T: Message>(topic: &str) -> (Publisher<T>, Subscriber<T>) {
    (Publisher::new(topic).unwrap(), Subscriber::new(topic).unwrap())
}

/// Sends a payload to ourselves, on the rig's device.
pub fn sample_of<'a, T: Message>(rig: &Rig, message: T, payload: impl Into<Payload<'a>>) -> Sample<T> {
    let (publisher, mut subscriber) = pair("intra://once");
    let mut loan = publisher.loan_on(&rig.stream, message).unwrap();
    loan.write(payload).unwrap();
    loan.set_time_meas(42);
    loan.publish().unwrap();
    next(&mut subscriber)
}

fn four_cameras_fill_one_tensor() {
    let (rig, (tensors, mut batches)) = (Rig::new(), pair("batch"));
    let preprocess = Preprocess { fit: Fit::Letterbox, pad: 51, ..Preprocess::new(4, 4) };
    let mut tensor = tensors.loan_on(&rig.stream, preprocess.tensor(4).unwrap()).unwrap();
    let frame = CameraFrame::new(64, 32, PixelFormat::Mono8);
    for index in [2, 0, 3, 1] {
        let sample = sample_of(&rig, frame, &[index as u8 * 85; 64 * 32]);
        let mapping = preprocess.run(&sample, &mut tensor, index).unwrap();
        assert_eq!(mapping.to_frame(4.0, 3.0), (64.0, 32.0));
        assert_fails(preprocess.run(&sample, &mut tensor, 4), &["a batch of 4 has no picture 4"]);
    }
    tensor.publish().unwrap();
    for (at, value) in floats(&next(&mut batches)).into_iter().enumerate() {
        let expected = if matches!(at / 4 % 4, 1 | 2) { (at / 48) as f32 / 3.0 } else { 0.2 };
        assert!((value - expected).abs() < 1e-6, "{value} at {at}");
    }
}

fn bytes_are_rounded_half_up() {
    let (rig, (tensors, mut results)) = (Rig::new(), pair("tensors"));
    let preprocess = Preprocess { dtype: DType::U8, ..Preprocess::new(2, 1) };
    let frame = sample_of(&rig, CameraFrame::new(4, 1, PixelFormat::Mono8), &[0_u8, 1, 1, 2]);
    let mut tensor = tensors.loan_on(&rig.stream, preprocess.tensor(1).unwrap()).unwrap();
    preprocess.run(&frame, &mut tensor, 0).unwrap();
    tensor.publish().unwrap();
    assert_eq!(next(&mut results).to_vec().unwrap(), [1, 2].repeat(3));
}

fn the_kernel_and_the_cpu_agree() {
    let (rig, (tensors, mut results)) = (Rig::new(), pair("tensors"));
    let mut random = fastrand::Rng::with_seed(4);
    let mut compared = 0;
    for &format in PixelFormat::ALL.iter().cycle().take(12 * PixelFormat::ALL.len()) {
        let mut side = |longest| if random.bool() { random.u32(1..8) } else { random.u32(1..longest) };
        let (frame, preprocess) =
            (CameraFrame::new(side(700), side(90), format), Preprocess::new(side(100), side(40)));
        let frame = frame
            .with_row_alignment(4 << random.u32(..6))
            .with_color(*random.choice(ColorSpace::ALL).unwrap());
        let preprocess = Preprocess {
            fit: *random.choice(Fit::ALL).unwrap(),
            layout: *random.choice(Layout::ALL).unwrap(),
            channels: *random.choice(Channels::ALL).unwrap(),
            ..preprocess
        };
        let (pixels, tensor) = (Pattern::noise(frame.payload_len().unwrap()), preprocess.tensor(1).unwrap());
        let mut expected = vec![0.0_f32; tensor.element_count()];
        if let Err(error) =
            preprocess.on_host(&frame, &pixels, &tensor, bytemuck::cast_slice_mut(&mut expected), 0)
        {
            assert_fails(Err::<(), _>(error), &[format.name(), "not an RGB, YUV or mono format"]);
            continue;
        }
        let mut loan = tensors.loan_on(rig.gpu(), tensor).unwrap();
        preprocess.run(&sample_of(&rig, frame, &pixels), &mut loan, 0).unwrap();
        loan.publish().unwrap();
        let got = floats(&next(&mut results));
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{frame:?} {preprocess:?}");
        compared += 1;
    }
    assert_eq!(compared, 12 * 21);
}
