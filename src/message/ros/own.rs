//! The containers that ROS 2 has no type for, as `zerolane_msgs`; and objects as detections.

use super::{Form, Found, Parts, Read, Stamp};
use crate::error::{Result, invalid};
use crate::message::msgs::geometry_msgs::{Point, Pose, PoseWithCovariance, Quaternion, Vector3};
use crate::message::msgs::{containers as ros, vision_msgs as vision};
use crate::message::{
    AnyMessage, AudioFrame, CdrReader, CdrWriter, Object, Quantization, RawData, Struct, Tensor, Text, View,
    byte_form,
};

pub(super) fn write<'a>(header: Stamp, view: &View<'a, AnyMessage>) -> Result<Parts<'a>> {
    let (data, payload) = (Vec::new(), view.bytes().into());
    match **view {
        AnyMessage::RawData(raw) => Parts::around(&ros::RawData { header, data }, raw, payload),
        AnyMessage::Tensor(tensor) => {
            let Quantization { scale, zero_point } =
                tensor.quantization().unwrap_or(Quantization { scale: 0.0, zero_point: 0 });
            let described = ros::Tensor {
                header,
                dtype: tensor.dtype().name().into(),
                shape: bytemuck::cast_slice(tensor.shape()).into(),
                strides: bytemuck::cast_slice(tensor.strides()).into(),
                offset: tensor.offset() as u64,
                name: tensor.name().into(),
                model_id: tensor.model_id().into(),
                layout: tensor.layout().into(),
                scale,
                zero_point,
                data,
            };
            Parts::around(&described, tensor, payload)
        }
        AnyMessage::AudioFrame(sound @ AudioFrame { planar, rate, channels, samples, .. }) => {
            let [format, codec, language] =
                [sound.format.name(), sound.codec.as_str(), sound.language.as_str()].map(String::from);
            let described =
                ros::AudioFrame { header, format, planar, rate, channels, samples, codec, language, data };
            Parts::around(&described, sound, payload)
        }
        AnyMessage::ObjectArray(list) => {
            let detections = view.with(list)?.iter().map(|object| detection(&header, &object)).collect();
            let before = vision::Detection3DArray { header, detections }.to_cdr()?;
            Ok(Parts {
                before,
                message: RawData::new(0).into(),
                payload: Vec::new().into(),
                after: Vec::new(),
            })
        }
        other => Err(invalid!("{} has no ROS 2 type of its own", other.kind())),
    }
}

fn detection(header: &Stamp, object: &Object) -> vision::Detection3D {
    let ([x, y, z], (sine, cosine)) = (object.position, (f64::from(object.yaw) / 2.0).sin_cos());
    let center =
        Pose { position: Point { x, y, z }, orientation: Quaternion { x: 0.0, y: 0.0, z: sine, w: cosine } };
    let mut covariance = [0.0; 36];
    object
        .covariance
        .iter()
        .enumerate()
        .for_each(|(at, &value)| covariance[at / 3 * 6 + at % 3] = value.into());
    let class_id = match object.label.as_str() {
        "" => object.class_id.to_string(),
        label => label.into(),
    };
    let hypothesis = vision::ObjectHypothesis { class_id, score: object.score.into() };
    let [x, y, z] = object.size.map(f64::from);
    vision::Detection3D {
        header: header.clone(),
        results: vec![vision::ObjectHypothesisWithPose {
            hypothesis,
            pose: PoseWithCovariance { pose: center, covariance },
        }],
        bbox: vision::BoundingBox3D { center, size: Vector3 { x, y, z } },
        id: object.track_id.to_string(),
    }
}

pub(super) fn read(form: Form, cdr: &[u8]) -> Found<'_> {
    match form {
        Form::Tensor => {
            let (
                ros::Tensor {
                    header,
                    dtype,
                    shape,
                    strides,
                    offset,
                    name,
                    model_id,
                    layout,
                    scale,
                    zero_point,
                    data: _,
                },
                data,
            ) = CdrReader::around(cdr)?;
            let (shape, dtype) = (bytemuck::cast_slice(&shape), dtype.parse()?);
            let tensor = match strides.as_slice() {
                [] if offset == 0 => Tensor::new(shape, dtype)?,
                strides => Tensor::strided(shape, bytemuck::cast_slice(strides), offset as usize, dtype)?,
            };
            let tensor = tensor.with_name(&name)?.with_model_id(&model_id)?.with_layout(&layout)?;
            let tensor = if scale == 0.0 {
                tensor
            } else {
                tensor.with_quantization(Quantization { scale, zero_point })?
            };
            Ok((header, tensor.into(), data.into()))
        }
        Form::AudioFrame => {
            let (
                ros::AudioFrame { header, format, planar, rate, channels, samples, codec, language, data: _ },
                data,
            ) = CdrReader::around(cdr)?;
            let mut sound = AudioFrame::new(format.parse()?, rate, channels, samples);
            (sound.planar, sound.codec, sound.language) = (planar, Text::new(&codec)?, Text::new(&language)?);
            sound.compressed_len = sound.format.sample_size().map_or(data.len(), |_| 0);
            Ok((header, sound.into(), data.into()))
        }
        _ => {
            let (ros::RawData { header, data: _ }, data) = CdrReader::around(cdr)?;
            Ok((header, RawData::new(data.len()).into(), data.into()))
        }
    }
}

pub(super) fn write_container<'a>(
    header: Stamp,
    type_name: &str,
    view: &View<'a, AnyMessage>,
) -> Result<Parts<'a>> {
    let head = byte_form::head(type_name, &view.header, &**view, view.bytes().len())?;
    let container = ros::Container { header, type_name: type_name.into(), byte_form: Vec::new() };
    let (mut before, after) = CdrWriter::around(&container, head.len() + view.bytes().len())?;
    before.extend(head);
    Ok(Parts { before, message: **view, payload: view.bytes().into(), after })
}

pub(super) fn read_container(cdr: &[u8]) -> Result<Read<'_>> {
    let (view, name) = View::from_bytes_named(CdrReader::around::<ros::Container>(cdr)?.1)?;
    Ok(Read { message_type: name.into(), header: view.header, message: *view, payload: view.bytes().into() })
}
