//! Cyclone DDS through its C interface: bytes that are serialised already, a wait set, and a reader that looks at them in place.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use cyclors::*;

use crate::Run;
use crate::cases::{Content, Port, Side, System};

struct Cyclone {
    participant: dds_entity_t,
    writer: dds_entity_t,
    reader: dds_entity_t,
    wait_set: dds_entity_t,
    buffer: Vec<u8>,
    thinning: u64,
}

/// `dds://` has started the domain, so both have the same socket buffers.
pub fn open(run: &Run, side: Side) -> Result<Box<dyn System>> {
    let [outgoing, incoming] = side.channels().map(|channel| CString::new(format!("{}_{channel}", run.name)));
    // SAFETY: Cyclone checks its handles, and copies the names and the QoS.
    unsafe {
        let (participant, qos) = (dds_create_participant(0, null(), null()), dds_create_qos());
        dds_qset_reliability(qos, dds_reliability_kind_DDS_RELIABILITY_RELIABLE, i64::MAX);
        dds_qset_history(qos, dds_history_kind_DDS_HISTORY_KEEP_ALL, 0);
        let topic = |name: CString| {
            cdds_create_blob_topic(participant, name.as_ptr().cast_mut(), c"Bytes".as_ptr().cast_mut(), true)
        };
        let writer = dds_create_writer(participant, topic(outgoing?), qos, null());
        let (reader, wait_set) =
            (dds_create_reader(participant, topic(incoming?), qos, null()), dds_create_waitset(participant));
        dds_delete_qos(qos);
        ensure!(
            writer > 0 && dds_waitset_attach(wait_set, dds_create_readcondition(reader, 127), 0) == 0,
            "Cyclone DDS does not start"
        );
        let buffer = [&[0, 1, 0, 0], &vec![1; run.bytes][..]].concat();
        Ok(Box::new(Cyclone { participant, writer, reader, wait_set, buffer, thinning: run.thinning() }))
    }
}

impl Port for Cyclone {
    fn thinning(&self) -> u64 {
        self.thinning
    }

    fn send(&mut self, content: Content, _: bool) -> Result<()> {
        self.buffer[4..68].copy_from_slice(bytemuck::bytes_of(&content));
        let (all, mut sertype) =
            (ddsrt_iovec_t { iov_base: self.buffer.as_mut_ptr().cast(), iov_len: self.buffer.len() }, null());
        // SAFETY: the type is the writer's, and the buffer is copied.
        let code = unsafe {
            dds_get_entity_sertype(self.writer, &mut sertype);
            dds_writecdr(
                self.writer,
                ddsi_serdata_from_ser_iov(sertype, ddsi_serdata_kind_SDK_DATA, 1, &all, all.iov_len),
            )
        };
        ensure!(code == 0, "Cyclone DDS fails with {code}");
        Ok(())
    }

    fn poll(&mut self, _: usize) -> Result<Option<Content>> {
        self.sleep().map(Some)
    }

    fn sleep(&mut self) -> Result<Content> {
        // SAFETY: a valid sample is one that `send` has made, and both references to it are given back.
        unsafe {
            let (mut data, mut info) = (null_mut(), std::mem::zeroed::<dds_sample_info_t>());
            while dds_takecdr(self.reader, &mut data, 1, &mut info, 127) != 1 {
                dds_waitset_wait(self.wait_set, null_mut(), 0, i64::MAX);
            }
            ensure!(info.valid_data, "the peer has left");
            let mut bytes = ddsrt_iovec_t { iov_base: null_mut(), iov_len: 0 };
            let kept = ddsi_serdata_to_ser_ref(data, 4, 64, &mut bytes);
            let content = bytes.iov_base.cast::<Content>().read_unaligned();
            ddsi_serdata_to_ser_unref(kept, &bytes);
            ddsi_serdata_unref(data);
            Ok(content)
        }
    }
}

impl Drop for Cyclone {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { dds_delete(self.participant) };
    }
}
