//! HTCondor's commands that jobpen does not obey, and what any name in a file is.
//!
//! Each list has a command's name and its other spellings, parted by blanks. A spelling in mixed
//! case is the attribute that the command sets, so `+Name` means the same.

use std::collections::BTreeSet;

use super::commands::{OBEYED, REQUEST_PREFIX};
use crate::htcondor::config::{Definition, Diagnostic, closest};
use crate::job::without_prefix;

/// These make no difference on one node, or only qualify a command that is refused or warned of.
/// The many commands of the grid, VM and container universes need no list: they pass as macros.
const HARMLESS: &str = "
    accounting_group AccountingGroup accounting_group_user AcctGroupUser
    allow_arguments_v1 allow_environment_v1 allow_startup_script
    batch_id description JobDescription jobset
    copy_to_spool leave_in_queue LeaveJobInQueue max_idle materialize_max_idle
    rank preferences match_list_length keep_claim_idle job_lease_duration JobLeaseDuration
    job_machine_attrs job_machine_attrs_history_length image_size ImageSize disk_usage memory_usage
    notify_user NotifyUser email_attributes run_as_owner load_profile want_graceful_removal
    encrypt_input_files encrypt_output_files dont_encrypt_input_files dont_encrypt_output_files
    transfer_plugins rendezvousdir want_remote_io want_ads
    append_files buffer_block_size buffer_files buffer_size compress_files fetch_files file_remaps
    local_files
    cron_prep_time cron_window deferral_prep_time deferral_window manifest_dir
    noop_job_exit_code noop_job_exit_signal delegate_job_gsi_credentials_lifetime
    interactive_args dagman_job_id starter_debug
    grid_resource jar_files java_vm_args java_vm_arguments java_vm_arguments2
    batch_extra_submit_args batch_project batch_queue batch_runtime
    parallel_script_shadow parallel_script_starter transfer_container
";

/// HTCondor acts on these, unless they are switched off.
const IGNORED_IF_ON: &str = "
    notification JobNotification nice_user NiceUser log_xml UserLogUseXML manifest
    noop_job IsNoopJob skip_if_dataflow SkipIfDataflow next_job_start_delay NextJobStartDelay
    machine_count MachineCount node_count NodeCount WantParallelScheduling
    want_io_proxy WantIOProxy suspend_job_at_exec
    max_transfer_input_mb MaxTransferInputMB max_transfer_output_mb MaxTransferOutputMB
    encrypt_execute_directory EncryptExecuteDirectory
    use_x509userproxy use_scitokens use_scitoken send_credential
    +WantDocker +WantContainer +WantCheckpointSignal +SuccessCheckpointExitBySignal
";

/// HTCondor acts on these when they are switched off.
const IGNORED_IF_OFF: &str = "erase_output_and_error_on_restart want_job_networking";

/// HTCondor acts on any value of these, even 0.
const IGNORED: &str = "
    cron_minute CronMinute cron_hour CronHour cron_day_of_month CronDayOfMonth
    cron_month CronMonth cron_day_of_week CronDayOfWeek deferral_time DeferralTime
    concurrency_limits ConcurrencyLimits concurrency_limits_expr
    core_size CoreSize stack_size StackSize primary_unix_group mount_under_scratch rootdir
    remove_kill_sig RemoveKillSig hold_kill_sig HoldKillSig remote_initialdir RemoteIwd
    cuda_version output_destination OutputDestination output_directory checkpoint_destination
    public_input_files exit_requirements
    dagman_log starter_log submit_event_notes submit_event_user_notes ulog_execute_attrs
    job_ad_information_attrs JobAdInformationAttrs
    x509userproxy scitokens_file use_oauth_services UseOAuthServices
    tool_daemon_cmd tool_daemon_args tool_daemon_arguments tool_daemon_arguments2
    tool_daemon_input tool_daemon_output tool_daemon_error
    ContainerImage DockerImage +SingularityImage +HookKeyword +CommonInputFiles
    +PreCmd +PreArgs +PreArguments +PreEnv +PreEnvironment
    +PostCmd +PostArgs +PostArguments +PostEnv +PostEnvironment
    +CheckpointSig +SuccessCheckpointExitSignal
    +Args +Arguments +Env +Environment +Iwd +In +Out +Err +UserLog
    +JobPrio +JobMaxRetries +AllowedExecuteDuration +AllowedJobDuration
";

/// Which values of a command that jobpen ignores would make a difference in HTCondor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matters {
    Always,
    IfOn,
    IfOff,
}

impl Matters {
    pub fn with(self, value: &str) -> bool {
        let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
        let is_off = is(&["false", "f", "no", "never", "0", "-1"]);
        !is(&["", "\"\"", "undefined"]) && (self == Self::Always || is_off == (self == Self::IfOff))
    }
}

const LISTS: [(&str, Matters); 3] =
    [(IGNORED, Matters::Always), (IGNORED_IF_ON, Matters::IfOn), (IGNORED_IF_OFF, Matters::IfOff)];

fn obeyed() -> impl Iterator<Item = &'static str> {
    OBEYED.iter().flat_map(|command| command.iter().copied())
}

/// `None` for a name that jobpen obeys, that is harmless, or that is no command.
pub fn ignored(name: &str) -> Option<Matters> {
    let attribute = name.strip_prefix('+').or_else(|| without_prefix(name, "MY."));
    let is_meant = |spelling: &str| match attribute {
        None => spelling.eq_ignore_ascii_case(name),
        Some(attribute) => {
            spelling.contains(char::is_uppercase)
                && spelling.trim_start_matches('+').eq_ignore_ascii_case(attribute)
        }
    };
    let listed = LISTS.iter().find(|(list, _)| list.split_ascii_whitespace().any(is_meant));
    listed.map(|(_, matters)| *matters)
}

/// Whether it is a `request_NAME` for a resource that has no command of its own.
pub fn is_request(name: &str) -> bool {
    without_prefix(name, REQUEST_PREFIX).is_some()
        && !obeyed().any(|it| it.eq_ignore_ascii_case(name))
}

/// If nothing refers to a definition, and its name is nearly a command's: that name, and a warning.
pub fn misspelt(
    definition: &Definition,
    referred_to: &BTreeSet<String>,
) -> Option<(&'static str, Diagnostic)> {
    let (name, place) = (&definition.name, definition.place.clone()?);
    let is_attribute = name.contains(['+', '.']);
    if is_attribute || referred_to.contains(&name.to_ascii_lowercase()) {
        return None;
    }
    let lists = [HARMLESS, IGNORED, IGNORED_IF_ON, IGNORED_IF_OFF];
    let known = obeyed().chain(lists.into_iter().flat_map(str::split_ascii_whitespace));
    let meant = closest(name, known.filter(|known| !known.contains(['+', '.'])))?;
    let why = format!("'{name}' is not a command, and is ignored; did you mean '{meant}'?");
    (!meant.eq_ignore_ascii_case(name)).then(|| (meant, Diagnostic::new(place, why)))
}

/// The names, in lower case, that references and functions in `text` may stand for.
pub fn names_referred_to(text: &str) -> impl Iterator<Item = String> {
    let after_dollar = text.split('$').skip(1).filter_map(|rest| rest.split_once('('));
    after_dollar
        .flat_map(|(_, body)| body.split(')').next().unwrap_or_default().split([',', ':']))
        .map(|name| name.trim().to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_is_in_two_lists() {
        let lists = [HARMLESS, IGNORED, IGNORED_IF_ON, IGNORED_IF_OFF];
        let mut seen = BTreeSet::new();
        for name in obeyed().chain(lists.into_iter().flat_map(str::split_ascii_whitespace)) {
            assert!(seen.insert(name.replace('+', "MY.").to_ascii_lowercase()), "{name}");
        }
        assert_eq!(obeyed().find(|name| ignored(name).is_some()), None);
    }
}
