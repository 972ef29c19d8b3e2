//! The checks that need no GPU.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use zerolane::{Provider, Publisher, RawData, Runtime, Watcher};

use super::{Finding, absent, broken, works};
use crate::exchange::Exchange;
use crate::peer::private_topic;

/// Below this, a few dozen endpoints use them up.
const FEW_FILES: u64 = 1024;

pub fn directory() -> Finding {
    let look = || -> anyhow::Result<_> {
        let mut watcher = Watcher::new()?;
        drop(Publisher::<RawData>::new(private_topic("doctor"))?);
        Ok((watcher.survey()?, std::fs::metadata(watcher.directory())?, watcher))
    };
    let (survey, metadata, watcher) = match look() {
        Ok(found) => found,
        Err(error) => {
            return broken(
                format!("{error:#}"),
                "set ZEROLANE_DIR to a folder that you can write, the same for all peers",
            );
        }
    };
    let access = match watcher.is_shared() {
        true => format!("shared with group {}", metadata.gid()),
        false => format!("for user {} alone", rustix::process::geteuid().as_raw()),
    };
    let path = watcher.directory().display();
    let detail = format!(
        "{path} (mode {:o}), {access}, has {} endpoints",
        metadata.mode() & 0o7777,
        survey.endpoints.len()
    );
    let contained = ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists());
    if survey.foreign > 0 {
        let fix = format!(
            "run all peers from one release, and as one user or with one group on `chmod 2770 {path}`"
        );
        broken(
            format!("{detail}, and {} of another user or release that cannot be reached", survey.foreign),
            fix,
        )
    } else if contained && std::env::var_os("ZEROLANE_DIR").is_none() {
        let fix = "to reach other containers, mount one volume in each, and point ZEROLANE_DIR at it";
        absent(format!("{detail}; it is this container's own"), fix)
    } else {
        works(detail)
    }
}

pub fn open_files() -> Finding {
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let detail =
        format!("the limit is {soft}, and can be raised to {hard}; an endpoint with one peer takes about 5");
    match soft < FEW_FILES {
        true => broken(
            detail,
            "`ulimit -n 8192`, LimitNOFILE= for a service, or `--ulimit nofile=8192` for a container",
        ),
        false => works(detail),
    }
}

pub fn inotify() -> Finding {
    let [instances, watches] = ["instances", "watches"].map(|limit| {
        let text = std::fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{limit}"));
        text.map_or("unknown".into(), |text| text.trim().to_owned())
    });
    works(format!("the limits are {instances} instances and {watches} watches; zerolane uses none"))
}

pub fn host_memory() -> Finding {
    match Exchange::trial(false, "") {
        Ok(verdict) => works(verdict.summary()),
        Err(error) => {
            broken(format!("{error:#}"), "a sandbox has to allow memfd_create, eventfd and Unix sockets")
        }
    }
}

pub fn onnx_runtime(has_gpu: bool) -> Finding {
    let runtime = match Runtime::get() {
        Ok(runtime) => runtime,
        Err(error) => {
            let text = error.to_string();
            let (detail, fix) = text.rsplit_once("; ").unwrap_or((&text, ""));
            let chosen = std::env::var_os("ORT_DYLIB_PATH").is_some_and(|path| !path.is_empty());
            return if chosen {
                broken(detail, fix)
            } else {
                absent(format!("{detail}; only models need it"), fix)
            };
        }
    };
    let providers: Vec<_> = Provider::ALL
        .iter()
        .filter(|&&provider| runtime.has(provider))
        .map(|provider| provider.name())
        .collect();
    let detail = format!("{} has the providers {}", runtime.path().display(), providers.join(", "));
    match has_gpu && !runtime.has(Provider::Cuda) {
        true => absent(
            format!("{detail}, so frames would be downloaded"),
            "install onnxruntime-gpu in place of onnxruntime",
        ),
        false => works(detail),
    }
}
