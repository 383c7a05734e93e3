//! `jobpen generate`: the manual pages and shell completions that a package ships.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;

use crate::error::{Context, Result};
use crate::job::plain;

#[derive(clap::Args)]
pub struct GenerateArgs {
    /// Gets man/ and completions/
    directory: PathBuf,
}

pub fn run(args: GenerateArgs, command: Command) -> Result<ExitCode> {
    write_all(&args.directory, command)
        .context(|| format!("cannot write to {}", plain(args.directory.display())))?;
    Ok(ExitCode::SUCCESS)
}

fn write_all(directory: &Path, command: Command) -> std::io::Result<()> {
    let (man, completions) = (directory.join("man"), directory.join("completions"));
    fs::create_dir_all(&man)?;
    fs::create_dir_all(&completions)?;
    let mut offered = without_hidden_commands(&command);
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut offered, "jobpen", &completions)?;
    }
    clap_mangen::generate_to(command, man)
}

/// `clap_complete` would offer hidden commands too.
fn without_hidden_commands(command: &Command) -> Command {
    // The commands beneath a deferred one, such as `node set`, exist only once it is built.
    let mut built = command.clone();
    built.build();
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    Command::new("jobpen")
        .version(env!("CARGO_PKG_VERSION"))
        .args(command.get_arguments())
        .subcommands(shown.filter_map(|command| built.find_subcommand(command.get_name())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_commands_get_no_page_and_no_completion() {
        let shown = Command::new("shown").subcommand(Command::new("inner"));
        let hidden = Command::new("secret").hide(true);
        let directory = tempfile::tempdir().unwrap();
        write_all(directory.path(), Command::new("jobpen").subcommands([shown, hidden])).unwrap();

        let pages = fs::read_dir(directory.path().join("man")).unwrap();
        let mut pages: Vec<_> = pages.map(|page| page.unwrap().file_name()).collect();
        pages.sort();
        assert_eq!(pages, ["jobpen-shown-inner.1", "jobpen-shown.1", "jobpen.1"]);
        for name in ["jobpen.bash", "_jobpen", "jobpen.fish"] {
            let text = fs::read_to_string(directory.path().join("completions").join(name)).unwrap();
            assert!(text.contains("inner") && !text.contains("secret"), "{name}");
        }
    }
}
