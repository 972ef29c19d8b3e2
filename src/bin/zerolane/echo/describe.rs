//! Any message as JSON, and that as a line of text.

use serde_json::{Value, json};
use zerolane::{AnyMessage, Count, DType, Datum, Field, Kind, Number, Object, Sample, Schema, printable};

use crate::times::unix_ns;

/// A line of text shows this many of a list's items. JSON has them all.
const SHOWN: usize = 12;
/// How many bytes are shown of a payload that has no known meaning.
const PREVIEW: usize = 32;

pub fn describe(sample: &Sample<AnyMessage>) -> Value {
    let header = sample.header();
    let mut row = json!({
        "type": sample.message_type().name(), "seq": header.seq, "device": sample.location().to_string(), "bytes": sample.len(),
        "frame_id": header.frame_id.as_str(), "publisher_id": format!("{:016x}", header.publisher_id),
        "time_meas": header.time_meas, "time_pub": header.time_pub,
        "latency_us": unix_ns().saturating_sub(header.time_pub) as f64 / 1e3, "share": sample.share(),
    });
    if let Value::Object(details) =
        details(sample).unwrap_or_else(|error| json!({"error": error.to_string()}))
    {
        details.into_iter().for_each(|(key, value)| row[key] = value);
    }
    row
}

fn details(sample: &Sample<AnyMessage>) -> zerolane::Result<Value> {
    Ok(match &**sample {
        AnyMessage::CameraFrame(frame) => json!({
            "width": frame.width(), "height": frame.height(), "format": frame.format(),
            "planes": frame.planes().iter().map(|plane| json!({"offset": plane.offset, "pitch": plane.pitch})).collect::<Value>(),
            "channel": frame.channel(), "frequency": frame.frequency(),
            "color": frame.format().is_yuv().then(|| frame.color()),
            "picture_type": frame.format().is_compressed().then(|| frame.picture_type()),
        }),
        AnyMessage::Tensor(tensor) => json!({
            "dtype": tensor.dtype(), "shape": tensor.shape(), "strides": tensor.strides(), "name": tensor.name(),
            "model_id": tensor.model_id(), "layout": tensor.layout(),
            "scale": tensor.quantization().map(|steps| steps.scale), "zero_point": tensor.quantization().map(|steps| steps.zero_point),
        }),
        AnyMessage::PointCloud(cloud) => json!({
            "points": cloud.count(), "width": cloud.width(), "height": cloud.height(), "step": cloud.schema().step(),
            "fields": cloud.schema().fields(), "columns": cloud.is_in_columns(), "dense": cloud.is_dense(),
            "extent": cloud.bounds().map(|extent| [extent.min, extent.max]), "dropped": cloud.bounds().map(|_| cloud.dropped()),
        }),
        AnyMessage::OccupancyGrid(grid) => json!({
            "width": grid.width, "height": grid.height, "dtype": grid.dtype, "resolution": grid.resolution, "origin": grid.origin,
            "yaw": grid.yaw(), "default_value": single(grid.default_value), "free_threshold": single(grid.free_threshold),
            "occupied_threshold": single(grid.occupied_threshold), "map_id": grid.map_id.as_str(),
        }),
        AnyMessage::ObjectArray(list) => json!({
            "count": list.count(), "source_id": list.source_id(), "channel": list.channel(),
            "objects": sample.copy()?.read().with(*list)?.iter().map(object).collect::<Value>(),
        }),
        AnyMessage::AudioFrame(sound) => json!({
            "format": sound.format, "rate": sound.rate, "channels": sound.channels, "samples": sound.samples,
            "planar": sound.planar, "codec": sound.codec.as_str(), "language": sound.language.as_str(),
        }),
        AnyMessage::Encoded(_) => {
            let (schema, cdr) = (sample.message_type().schema()?, sample.to_vec()?);
            json!({"value": structure(schema, &schema.decode(&cdr)?)})
        }
        AnyMessage::Records(records) => json!({"count": records.count, "start": preview(sample)}),
        _ => json!({"start": preview(sample)}),
    })
}

/// Only of a host payload, which takes no copy.
fn preview(sample: &Sample<AnyMessage>) -> Option<String> {
    Some(sample.bytes().ok()?.iter().take(PREVIEW).map(|byte| format!("{byte:02x}")).collect())
}

/// With the digits that tell it from other `f32`s, and no more.
fn single(value: f32) -> Value {
    float(value.to_string().parse().unwrap_or(f64::NAN))
}

/// JSON has no numbers for infinity and NaN, so those are text.
fn float(value: f64) -> Value {
    if value.is_finite() { value.into() } else { value.to_string().into() }
}

fn numbers(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Value> {
    bytes.chunks_exact(dtype.size()).map(move |bytes| match (dtype, dtype.read(bytes)) {
        (DType::Bool, value) => (value == true.into()).into(),
        (DType::F32, Number::Float(value)) => single(value as f32),
        (_, Number::Float(value)) => float(value),
        (_, Number::Integer(value)) => json!(value),
    })
}

fn object(object: Object) -> Value {
    let mut row =
        json!({"label": object.label.as_str(), "motion": object.motion(), "source": object.source()});
    for (name, dtype, offset, count) in Object::FIELDS {
        let mut values = numbers(dtype, &bytemuck::bytes_of(&object)[offset..]).take(count);
        if row.get(name).is_none() {
            row[name] = if count == 1 { values.next().into() } else { values.collect() };
        }
    }
    row
}

fn structure(schema: &Schema, datum: &Datum<'_>) -> Value {
    schema
        .fields()
        .iter()
        .zip(datum.items())
        .map(|(field, value)| (field.name.clone(), member(field, value)))
        .collect()
}

fn member(field: &Field, value: &Datum<'_>) -> Value {
    let item = |item: &Datum<'_>| match (&field.kind, item) {
        (Kind::Struct(schema), _) => structure(schema, item),
        (_, Datum::Text(text)) => text.as_ref().into(),
        _ => Value::Null,
    };
    let mut items: Vec<_> = match (field.kind.dtype(), value) {
        // A picture's worth of JSON numbers would take a hundred times its bytes.
        (Some(DType::U8 | DType::I8), Datum::Numbers(bytes)) if bytes.len() > 1 << 16 => {
            return format!("{} bytes", bytes.len()).into();
        }
        (Some(dtype), Datum::Numbers(bytes)) => numbers(dtype, bytes).collect(),
        _ => field.items(value).iter().map(item).collect(),
    };
    if field.count == Count::One { items.pop().into() } else { items.into() }
}

/// One line of `key=value`, without what is unset or only of use to a program.
pub fn as_text(row: &Value) -> String {
    let fields =
        row.as_object().into_iter().flatten().filter_map(|(key, value)| match (key.as_str(), value) {
            ("publisher_id" | "time_meas" | "time_pub" | "planes", _) | (_, Value::Null) => None,
            ("fields", Value::Array(fields)) => {
                let short = |field: &Value| {
                    ["name", "dtype"].map(|key| field[key].as_str().unwrap_or_default()).join(":")
                };
                Some(format!("fields={}", fields.iter().map(short).collect::<Vec<_>>().join(",")))
            }
            (_, Value::String(text)) => (!text.is_empty()).then(|| format!("{key}={text}")),
            _ => Some(format!("{key}={}", abridged(value))),
        });
    printable(&fields.collect::<Vec<_>>().join(" "))
}

fn abridged(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let more = (items.len() > SHOWN).then(|| format!("…{} more", items.len() - SHOWN));
            format!("[{}]", items.iter().take(SHOWN).map(abridged).chain(more).collect::<Vec<_>>().join(","))
        }
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields
                    .iter()
                    .map(|(key, value)| format!("{key}={}", abridged(value)))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
        other => other.to_string(),
    }
}
