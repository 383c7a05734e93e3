//! How a job's options are stored, in spools and in the history.
//!
//! A request is refused if it has an unknown field, and its names may change with the API. A stored
//! job must stay readable, so its names and its leniency are declared here, apart from the
//! request's. Serde builds the job's own types from these declarations, so an option that is missing
//! here does not compile. An option that is not used is not stored, so that an older release can
//! still start the job.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::job::{
    Attributes, CpuList, Cpus, Dependency, FilePatterns, InteractiveClient, JobName, JobSpec,
    Ladder, Limits, OnMainExit, OnMemoryHigh, OnStray, OsText, Remap, ResourceRequests, SignalTo,
    Size, Span, StopSignal, TextList, Transfer, WhenToTransfer, is_default,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobSpec", default = "JobSpec::default")]
pub struct StoredSpec {
    command: TextList,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<JobName>,
    #[serde(skip_serializing_if = "is_default")]
    signal: Option<StopSignal>,
    #[serde(rename = "grace_s", skip_serializing_if = "is_default")]
    grace: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    ladder: Option<Ladder>,
    #[serde(skip_serializing_if = "is_default")]
    signal_to: SignalTo,
    #[serde(skip_serializing_if = "is_default")]
    on_main_exit: OnMainExit,
    #[serde(skip_serializing_if = "is_default")]
    on_stray: OnStray,
    #[serde(rename = "time_limit_s", skip_serializing_if = "is_default")]
    time_limit: Option<Span>,
    #[serde(rename = "cpu_time_s", skip_serializing_if = "is_default")]
    cpu_time: Option<Span>,
    #[serde(with = "StoredLimits", skip_serializing_if = "is_default")]
    limits: Limits,
    #[serde(skip_serializing_if = "is_default")]
    on_memory_high: OnMemoryHigh,
    #[serde(skip_serializing_if = "is_default")]
    request_cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "is_default")]
    request_memory: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    requeue: bool,
    #[serde(skip_serializing_if = "is_default")]
    attrs: Attributes,
    #[serde(skip_serializing_if = "is_default")]
    user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    private_tmp: bool,
    #[serde(skip_serializing_if = "is_default")]
    fail_on_crash: bool,
    #[serde(skip_serializing_if = "is_default")]
    directory: Option<OsText>,
    #[serde(skip_serializing_if = "is_default")]
    input: Option<OsText>,
    #[serde(skip_serializing_if = "is_default")]
    output: Option<OsText>,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<OsText>,
    #[serde(skip_serializing_if = "is_default")]
    umask: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    log: Option<OsText>,
    #[serde(skip_serializing_if = "is_default")]
    process: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    interactive: bool,
    #[serde(skip_serializing_if = "is_default")]
    streams_socket: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    client: Option<InteractiveClient>,
    #[serde(skip_serializing_if = "is_default")]
    priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    hold: bool,
    #[serde(skip_serializing_if = "is_default")]
    after: Vec<Dependency>,
    #[serde(skip_serializing_if = "is_default")]
    after_any: Vec<Dependency>,
    #[serde(skip_serializing_if = "is_default")]
    retries: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    retry_memory: Vec<Size>,
    #[serde(skip_serializing_if = "is_default")]
    success_exit_code: u8,
    #[serde(skip_serializing_if = "is_default")]
    task: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    max_running: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    scratch: bool,
    #[serde(skip_serializing_if = "is_default")]
    request_disk: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    disk: Option<Size>,
    #[serde(with = "stored_transfer", skip_serializing_if = "is_default")]
    transfer: Option<Arc<Transfer>>,
    #[serde(skip_serializing_if = "is_default")]
    checkpoint_exit_code: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    request: ResourceRequests,
    #[serde(skip)]
    request_if_declared: ResourceRequests,
    #[serde(skip_serializing_if = "is_default")]
    require_gpus: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    file_patterns: Option<Arc<FilePatterns>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits", default = "Limits::default")]
struct StoredLimits {
    #[serde(skip_serializing_if = "is_default")]
    memory: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    memory_high: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    swap: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    cpus: Option<Cpus>,
    #[serde(skip_serializing_if = "is_default")]
    cpu_weight: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    cpuset: Option<CpuList>,
    #[serde(skip_serializing_if = "is_default")]
    pids: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    read_rate: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    write_rate: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    io_weight: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Transfer", default = "Transfer::default")]
struct StoredTransfer {
    #[serde(skip_serializing_if = "is_default")]
    executable: bool,
    #[serde(skip_serializing_if = "is_default")]
    inputs: TextList,
    #[serde(skip_serializing_if = "is_default")]
    outputs: Option<TextList>,
    #[serde(skip_serializing_if = "is_default")]
    remaps: Vec<Remap>,
    #[serde(skip_serializing_if = "is_default")]
    preserve_relative_paths: bool,
    #[serde(skip_serializing_if = "is_default")]
    when: WhenToTransfer,
    #[serde(skip_serializing_if = "is_default")]
    checkpoint_files: Option<TextList>,
    #[serde(skip_serializing_if = "is_default")]
    stream_input: bool,
    #[serde(skip_serializing_if = "is_default")]
    stream_output: bool,
    #[serde(skip_serializing_if = "is_default")]
    stream_error: bool,
}

mod stored_transfer {
    use super::*;

    pub fn serialize<S: Serializer>(it: &Option<Arc<Transfer>>, to: S) -> Result<S::Ok, S::Error> {
        match it {
            Some(transfer) => StoredTransfer::serialize(transfer, to),
            None => to.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Arc<Transfer>>, D::Error> {
        StoredTransfer::deserialize(from).map(|transfer| Some(transfer.into()))
    }
}

/// [`StoredSpec`], for a field that is an `Arc`.
pub struct SharedSpec;

impl SharedSpec {
    pub fn serialize<S: Serializer>(spec: &Arc<JobSpec>, to: S) -> Result<S::Ok, S::Error> {
        StoredSpec::serialize(spec, to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<JobSpec>, D::Error> {
        StoredSpec::deserialize(from).map(Arc::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::json;

    #[derive(Default, Serialize, Deserialize)]
    struct Stored(#[serde(with = "StoredSpec")] JobSpec);

    /// Every option of the first release, as it wrote them.
    const FORMAT_1: &str = concat!(
        r#"{"command":["a","\u0000ff"],"name":"n","signal":"SIGUSR1","grace_s":1.5,"#,
        r#""ladder":"SIGHUP:1s,SIGTERM:2m","signal_to":"main","on_main_exit":"wait","#,
        r#""time_limit_s":60.0,"cpu_time_s":30.0,"limits":{"memory":4194304,"#,
        r#""memory_high":2097152,"swap":0,"cpus":0.5,"cpu_weight":7,"cpuset":"0-3,8","pids":9},"#,
        r#""on_memory_high":"vacate","request_cpus":2.0,"request_memory":1048576,"requeue":true,"#,
        r#""attrs":{"A":"1"},"user":"u","private_tmp":true,"fail_on_crash":true,"directory":"/d","#,
        r#""input":"i","output":"o","error":"e","umask":18,"log":"l","process":0}"#,
    );

    #[test]
    fn every_option_of_format_1_is_known_and_is_written_as_it_was() {
        let (spec, unknown) = json::parse_with_unknown::<Stored>(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(unknown.notice(), None);
        assert_eq!(serde_json::to_string(&spec).unwrap(), FORMAT_1);
    }

    #[test]
    fn an_option_that_is_not_used_is_not_stored() {
        let mut spec = Stored::default();
        spec.0.limits.pids = Some(1);
        assert_eq!(serde_json::to_string(&spec).unwrap(), r#"{"command":[],"limits":{"pids":1}}"#);
    }

    #[test]
    fn an_unknown_field_is_refused_in_a_request_and_accepted_in_a_store() {
        for text in [r#"{"gpus":1}"#, r#"{"limits":{"io":1}}"#] {
            assert!(serde_json::from_str::<JobSpec>(text).is_err(), "{text}");
            assert!(serde_json::from_str::<Stored>(text).is_ok(), "{text}");
        }
    }
}
