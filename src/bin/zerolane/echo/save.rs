//! Any message as a file that other tools open.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use zerolane::{
    AnyMessage, AudioFormat, AudioFrame, DType, Owned, PointCloud, PointSchema, Sample, Tensor, View,
};

use crate::images;

pub fn save(sample: &Sample<AnyMessage>, directory: &Path) -> Result<PathBuf> {
    let owned = sample.copy()?;
    let (view, payload) = (owned.read(), owned.read().bytes());
    let (extension, bytes) = match &*view {
        AnyMessage::Tensor(tensor) => ("npy", npy(tensor, payload)?),
        AnyMessage::CameraFrame(frame) => match images::encode(frame, payload)? {
            Some(picture) => picture,
            None => ("npy", npy(&frame.tensor()?, payload)?),
        },
        AnyMessage::PointCloud(cloud) => ("pcd", pcd(&view.with(*cloud)?)?),
        AnyMessage::OccupancyGrid(grid) => ("npy", npy(&grid.tensor()?, payload)?),
        AnyMessage::ObjectArray(_) => ("json", serde_json::to_vec_pretty(&super::describe(sample))?),
        AnyMessage::AudioFrame(sound) => match sound.format.sample_size() {
            Some(size) => ("wav", wav(sound, size, payload)?),
            None => (sound.format.name(), payload.to_vec()),
        },
        AnyMessage::Encoded(_) => ("cdr", payload.to_vec()),
        _ => ("bin", payload.to_vec()),
    };
    images::save_new(directory, &format!("{:06}", sample.header().seq), extension, &bytes)
}

/// PCL's format 0.7, whose points have no gaps. Quantised coordinates become floats again.
fn pcd(cloud: &View<'_, PointCloud>) -> Result<Vec<u8>> {
    let schema =
        if cloud.bounds().is_some() { cloud.schema().with_coordinates(DType::F32)? } else { cloud.schema() };
    let (mut fields, mut step) = (schema.fields().to_vec(), 0_u32);
    for field in &mut fields {
        (field.offset, step) =
            (step, step.checked_add(field.size() as u32).context("the points are too large")?);
    }
    let schema = PointSchema::with_offsets(&fields, step)?;
    let mut packed = Owned::new(PointCloud::with_capacity(schema, cloud.count() as u32))?;
    packed.edit().extend(cloud)?;
    let line =
        |word: fn(&zerolane::PointField) -> String| fields.iter().map(word).collect::<Vec<_>>().join(" ");
    let header = format!(
        "VERSION 0.7\nFIELDS {}\nSIZE {}\nTYPE {}\nCOUNT {}\nWIDTH {}\nHEIGHT {}\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {}\nDATA binary\n",
        line(|field| format!(
            "{:_<1}",
            field.name.replace(|character: char| !character.is_ascii_graphic(), "_")
        )),
        line(|field| field.dtype.size().to_string()),
        line(|field| match field.dtype {
            DType::Bool | DType::F16 | DType::Bf16 => "U".into(),
            dtype => dtype.name()[..1].to_uppercase(),
        }),
        line(|field| field.count.max(1).to_string()),
        cloud.width(),
        cloud.height(),
        cloud.count()
    );
    Ok([header.as_bytes(), packed.read().bytes()].concat())
}

fn wav(sound: &AudioFrame, size: usize, payload: &[u8]) -> Result<Vec<u8>> {
    let (samples, channels) = (sound.samples as usize, sound.channels as usize);
    let strides = if sound.planar { [size, samples * size, 1] } else { [channels * size, size, 1] };
    let mut data = vec![0; payload.len()];
    Tensor::strided(&[samples, channels, size], &strides.map(|stride| stride as isize), 0, DType::U8)?
        .pack(payload, &mut data)?;
    let (block, len) = (u16::try_from(channels * size).ok(), u32::try_from(data.len() + 37).ok());
    let (block, len) = block.zip(len).context("it is too large for a WAV file")?;
    let kind = if sound.format == AudioFormat::F32 { 3 } else { 1 };
    let format = [
        16,
        kind | sound.channels << 16,
        sound.rate,
        sound.rate.saturating_mul(block.into()),
        u32::from(block) | (8 * size as u32) << 16,
    ];
    let (total, data_len) = ((len & !1).to_le_bytes(), (len - 37).to_le_bytes());
    let parts: [&[u8]; 8] = [
        b"RIFF",
        &total,
        b"WAVEfmt ",
        bytemuck::cast_slice(&format),
        b"data",
        &data_len,
        &data,
        &[0][..data.len() % 2],
    ];
    Ok(parts.concat())
}

/// NumPy's format 1.0. It has no bfloat16, which is therefore widened to float32.
fn npy(tensor: &Tensor, payload: &[u8]) -> Result<Vec<u8>> {
    let mut elements = Vec::new();
    let len = tensor.element_count() * tensor.dtype().size();
    // Strides of 0 can describe far more elements than the payload has.
    elements
        .try_reserve_exact(len)
        .with_context(|| format!("a tensor of shape {:?} is too large to save", tensor.shape()))?;
    elements.resize(len, 0);
    tensor.pack(payload, &mut elements)?;
    let descr = match tensor.dtype() {
        DType::Bool => "|b1".into(),
        DType::Bf16 => {
            elements = elements.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
            "<f4".into()
        }
        dtype => format!("<{}{}", &dtype.name()[..1], dtype.size()),
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");
    // With the 10 bytes before it and its newline, the header fills a multiple of 64.
    let header = format!("{header:<width$}\n", width = (header.len() + 11).next_multiple_of(64) - 11);
    Ok([b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes(), &elements]
        .concat())
}
