//! `PointCloud` as `PointCloud2`.

use std::borrow::Cow;

use super::{Found, Parts, Stamp, leading};
use crate::error::{Result, invalid};
use crate::message::msgs::sensor_msgs::{self, PointCloud2};
use crate::message::{CdrReader, DType, Message, Owned, PointCloud, PointField, PointSchema, View};

/// ROS numbers them from 1.
const DTYPES: [DType; 8] =
    [DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::U32, DType::F32, DType::F64];

pub(super) fn fits_as_it_lies(cloud: &PointCloud) -> bool {
    let known = |field: &PointField| DTYPES.contains(&field.dtype);
    !cloud.is_in_columns() && cloud.bounds().is_none() && cloud.schema().fields().iter().all(known)
}

pub(super) fn write<'a>(header: Stamp, view: &View<'a, PointCloud>) -> Result<Parts<'a>> {
    let (mut cloud, mut payload) = (**view, Cow::Borrowed(view.bytes()));
    if cloud.is_in_columns() || cloud.bounds().is_some() {
        let schema = if cloud.bounds().is_some() {
            cloud.schema().with_coordinates(DType::F32)?
        } else {
            cloud.schema()
        };
        let mut rows = Owned::new(PointCloud::with_capacity(schema, cloud.count() as u32))?;
        rows.edit().extend(view)?;
        (cloud, payload) = (*rows, rows.read().bytes().to_vec().into());
    }
    let field = |PointField { name, dtype, offset, count }: &PointField| {
        let number = DTYPES.iter().position(|known| known == dtype);
        let number =
            number.ok_or_else(|| invalid!("a PointCloud2 has no {dtype}, which the field {name:?} is"))?;
        Ok(sensor_msgs::PointField {
            name: name.clone(),
            offset: *offset,
            datatype: number as u8 + 1,
            count: *count,
        })
    };
    let point_step = cloud.schema().step() as u32;
    let points = PointCloud2 {
        header,
        height: cloud.height(),
        width: cloud.width(),
        fields: cloud.schema().fields().iter().map(field).collect::<Result<_>>()?,
        is_bigendian: false,
        point_step,
        row_step: cloud.width().saturating_mul(point_step).saturating_add(cloud.row_padding()),
        data: Vec::new(),
        is_dense: cloud.is_dense(),
    };
    Parts::around(&points, cloud, payload)
}

pub(super) fn read(cdr: &[u8]) -> Found<'_> {
    let (
        PointCloud2 { header, height, width, fields, is_bigendian, point_step, row_step, data: _, is_dense },
        data,
    ) = CdrReader::around(cdr)?;
    let field = |sensor_msgs::PointField { name, offset, datatype, count }| {
        let dtype = DTYPES.get(usize::from(datatype).wrapping_sub(1));
        let dtype =
            *dtype.ok_or_else(|| invalid!("the field {name:?} has the unknown datatype {datatype}"))?;
        Ok(PointField { name, dtype, offset, count })
    };
    let schema =
        PointSchema::with_offsets(&fields.into_iter().map(field).collect::<Result<Vec<_>>>()?, point_step)?;
    // Drivers often get `row_step` wrong, so it counts only where the data bears it out.
    let padded = row_step as usize * height as usize == data.len();
    let padding = if padded { row_step.saturating_sub(width.saturating_mul(point_step)) } else { 0 };
    let cloud = PointCloud::organized(schema, width, height).with_row_padding(padding).with_dense(is_dense);
    let mut payload = leading(data, cloud.extent()?, cloud)?;
    for field in schema.fields().iter().filter(|_| is_bigendian) {
        for index in 0..cloud.count() {
            let elements = &mut payload.to_mut()[cloud.locate(field, index).0..][..field.size()];
            elements.chunks_exact_mut(field.dtype.size()).for_each(<[u8]>::reverse);
        }
    }
    Ok((header, cloud.into(), payload))
}
