//! Containers: their sizes, their checks and their views.

use zerolane::half::bf16;
use zerolane::ndarray::{Array, s};
use zerolane::*;

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[test]
fn text_that_is_too_long_is_an_error_and_never_cut() {
    let longest = "é".repeat(32);
    assert_eq!(FrameId::new(&longest).unwrap(), longest.as_str());
    assert_fails(FrameId::new(&format!("{longest}x")), "65 bytes, and 64 fit");
    assert_fails(FrameId::new("a\0b"), "NUL");
    assert_fails(Tensor::new(&[1], DType::U8).unwrap().with_layout(&"N".repeat(17)), "too long");
}

#[test]
fn frame_sizes_follow_from_format_and_dimensions() {
    use PixelFormat::*;
    // At 6x4, and at 5x3, where chroma rounds up.
    for (formats, even, odd) in [
        (&[Mono8, BayerRggb8, BayerBggr8, BayerGbrg8, BayerGrbg8][..], 24, 15),
        (&[Mono16, Depth16U, BayerRggb16, BayerBggr16, BayerGbrg16, BayerGrbg16], 48, 30),
        (&[Rgb8, Bgr8, Rgb8Planar, Yuv444p, Nv24], 72, 45),
        (&[Rgba8, Bgra8, Depth32F], 96, 60),
        (&[Rgb16, Bgr16], 144, 90),
        (&[Rgba16, Bgra16], 192, 120),
        (&[Nv12, Nv21, Yuv420p], 36, 27),
        (&[Yuv422p], 48, 33),
        (&[Yuyv, Uyvy, Yvyu, Vyuy], 48, 36),
    ] {
        for &format in formats {
            let sizes = [(6, 4), (5, 3)]
                .map(|(width, height)| CameraFrame::new(width, height, format).payload_len().unwrap());
            assert_eq!(sizes, [even, odd], "{format}");
        }
    }
    assert_eq!(
        ["16UC1", "bayer_grbg8", "nv12"].map(|name| name.parse::<PixelFormat>().unwrap()),
        [Depth16U, BayerGrbg8, Nv12]
    );
    assert_fails("rgb".parse::<PixelFormat>(), "valid are rgb8, bgr8");
}

#[test]
fn impossible_frames_are_refused() {
    let planes = |format, planes: &[(usize, usize)]| {
        let planes: Vec<_> = planes.iter().map(|&(offset, pitch)| Plane { offset, pitch }).collect();
        CameraFrame::new(8, 8, format).with_planes(&planes)
    };
    assert_fails(planes(PixelFormat::Rgb8, &[(0, 23)]), "rows of 24 bytes, but pitch 23");
    assert_fails(planes(PixelFormat::Nv12, &[(0, 8)]), "2 planes, not 1");
    assert_fails(planes(PixelFormat::Nv12, &[(0, 8), (63, 8)]), "overlaps");
    assert_fails(planes(PixelFormat::Mono16, &[(0, 17)]), "multiples of 2");
    assert_fails(planes(PixelFormat::Mono8, &[(usize::MAX, 8)]), "too large");
    assert_fails(CameraFrame::new(u32::MAX, u32::MAX, PixelFormat::Rgba16).extent(), "too large");
    assert_fails(CameraFrame::new(0, 8, PixelFormat::Mono8).extent(), "no pixels");
    assert_fails(CameraFrame::compressed(8, 8, PixelFormat::Mono8, 64).extent(), "not compressed");
}

#[test]
fn a_padded_frame_is_repacked_or_refused_but_never_misread() {
    let planes = [Plane { offset: 0, pitch: 3 }, Plane { offset: 8, pitch: 3 }];
    let frame = CameraFrame::new(2, 2, PixelFormat::Nv12).with_planes(&planes).unwrap();
    let payload = [1, 2, 99, 3, 4, 99, 99, 99, 5, 6, 99];
    assert!(!frame.is_dense());
    assert_fails(frame.tensor(), "planes one by one");
    assert_fails(frame.plane_tensor(0).unwrap().slice::<u8>(&payload), "not dense");
    assert_fails(frame.pack(&payload[..9]), "the payload has 9");
    let (dense, bytes) = frame.pack(&payload).unwrap();
    assert_eq!((dense, &bytes[..]), (CameraFrame::new(2, 2, PixelFormat::Nv12), &[1, 2, 3, 4, 5, 6][..]));
    assert_eq!(dense.tensor().unwrap().shape(), [3, 2]);
}

#[test]
fn frames_have_the_shapes_that_opencv_uses() {
    use PixelFormat::*;
    for (format, shape) in [
        (Bgr8, &[4, 6, 3][..]),
        (Mono16, &[4, 6]),
        (Yuyv, &[4, 6, 2]),
        (Rgb8Planar, &[3, 4, 6]),
        (Nv12, &[6, 6]),
    ] {
        let frame = CameraFrame::new(6, 4, format).with_row_alignment(32);
        assert_eq!(frame.tensor().unwrap().shape(), shape, "{format}");
        assert!(frame.tensor().unwrap().extent().unwrap() <= frame.extent().unwrap());
    }
}

#[test]
fn impossible_tensors_are_refused() {
    assert_fails(Tensor::new(&[1; 9], DType::U8), "at most 8 dimensions");
    assert_fails(Tensor::new(&[usize::MAX, 2], DType::U8), "too large");
    assert_fails(Tensor::new(&[1 << 32, 1 << 32, 0], DType::U8), "too large");
    assert_fails(Tensor::strided(&[4], &[-1], 2, DType::U8), "before the start");
    assert_fails(Tensor::strided(&[4], &[1, 1], 0, DType::U8), "needs 1 strides");
    let tensor = Tensor::new(&[2], DType::Bf16).unwrap();
    assert_fails(tensor.with_quantization(Quantization { scale: f64::NAN, zero_point: 0 }), "finite");
    assert_fails(tensor.view::<u16>(&[0; 4]), "bfloat16, not uint16");
    assert_eq!(tensor.slice::<bf16>(bytemuck::cast_slice(&[bf16::ONE; 2])).unwrap(), [bf16::ONE; 2]);
    let broadcast = Tensor::strided(&[3], &[0], 0, DType::U8).unwrap();
    assert_eq!(broadcast.view::<u8>(&[7]).unwrap().sum(), 21);
    assert_fails(broadcast.view_mut::<u8>(&mut [7]), "cannot be viewed");
}

#[test]
fn any_view_of_an_array_survives_and_packs() {
    let whole = Array::from_iter(0..360_i32).into_shape_with_order((3, 4, 5, 6)).unwrap();
    let payload = bytemuck::cast_slice(whole.as_slice().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut step = || random.choice([1, 1, 1, 2, -1, -3]).unwrap();
        let (a, b, c, d) = (step(), step(), step(), step());
        let mut axes = [0, 1, 2, 3];
        axes.swap(random.usize(..4), random.usize(..4));
        let view =
            whole.slice(s![..;a, random.usize(..4)..;b, ..random.usize(..=5);c, ..;d]).permuted_axes(axes);
        let offset = view.first().map_or(0, |&first| first as usize);
        let tensor = Tensor::strided(view.shape(), view.strides(), offset, DType::I32).unwrap();
        assert_eq!(tensor.view::<i32>(payload).unwrap(), view.into_dyn());
        assert_eq!(tensor.is_dense(), view.is_standard_layout());
        let mut dense = vec![0; view.len()];
        tensor.pack(payload, bytemuck::cast_slice_mut(&mut dense)).unwrap();
        assert!(dense.iter().eq(view));
    }
}

#[test]
fn a_pictures_channels_are_reordered_as_ndarray_does() {
    fn check<E: Element + PartialEq + From<u8>>() {
        let elements: Vec<E> = (0..5 * 67 * 3).map(|index| E::from((index % 251) as u8)).collect();
        let payload: &[u8] = bytemuck::cast_slice(&elements);
        let layouts: [(&[usize], &[isize], usize); 5] = [
            (&[3, 5, 67], &[1, 201, 3], 0),
            (&[5, 67, 3], &[201, 3, -1], 2),
            (&[5, 67, 3], &[67, 1, 335], 0),
            (&[5, 67, 3], &[-67, 1, -335], 938),
            (&[5, 40, 3], &[201, 3, -1], 83),
        ];
        for (shape, strides, offset) in layouts {
            let tensor = Tensor::strided(shape, strides, offset, E::DTYPE).unwrap();
            let mut dense = vec![E::from(0); tensor.element_count()];
            tensor.pack(payload, bytemuck::cast_slice_mut(&mut dense)).unwrap();
            assert!(dense.iter().eq(tensor.view::<E>(payload).unwrap()), "{tensor:?}");
        }
    }
    check::<u8>();
    check::<f32>();
}

#[test]
fn urls_are_checked_and_errors_list_what_is_valid() {
    for text in ["camera/front", "/camera/front", "shm://camera/front", "shm:///camera/front?"] {
        let url: Url = text.parse().unwrap();
        assert_eq!((url.scheme(), url.topic(), url.qos()), (Scheme::Shm, "camera/front", Qos::Reliable));
    }
    let all = "intra://a?qos=latched&depth=3&hold=2&rate=7.5&pool=1.5GiB&timeout=200ms&device=cuda:1&copy=never&share=vmm&domain=7";
    assert_eq!(all.parse::<Url>().unwrap().timeout().as_millis(), 200);
    assert_eq!("a?timeout=1m1.5s 20ms".parse::<Url>().unwrap().timeout().as_millis(), 61_520);
    assert_eq!(
        ["a", "a?qos=reliable"].map(|text| Url::with_defaults(text, "qos=sensor").unwrap().qos()),
        [Qos::Sensor, Qos::Reliable]
    );
    for (text, cause) in [
        ("udp://a", "valid are shm, intra"),
        ("shm:/a", "no ':'"),
        ("", "empty"),
        ("a//b", "empty"),
        ("a b", "no ' '"),
        (&"a".repeat(256), "at most 255"),
        ("a?size=1", "valid are qos, depth, hold"),
        ("a?qos=best", "valid are reliable, sensor, latched"),
        ("a?depth=0", "from 1 to 16384"),
        ("a?hold=99999999999", "from 1 to 16384"),
        ("a?depth", "from 1 to 16384"),
        ("a?depth=1&depth=2", "twice"),
        ("a?rate=0", "above 0"),
        ("a?rate=-1", "above 0"),
        ("a?rate=nan", "above 0"),
        ("a?pool=lots", "512MiB"),
        ("a?timeout=5", "200ms"),
        ("a?timeout=18446744073709551615s 1000ms", "200ms"),
        ("a?device=gpu", "any, cpu, cuda, cuda:N"),
        ("a?copy=no", "allow, never"),
        ("a?share=rdma", "auto, ipc, vmm, pinned"),
        ("a?domain=-1", "a number"),
    ] {
        assert_fails(text.parse::<Url>(), cause);
    }
}
