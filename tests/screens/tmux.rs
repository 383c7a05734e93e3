//! A tmux server of the test's own, with one window.

use crate::support::{Process, Sandbox, poll, wait_until};

pub struct Tmux<'a> {
    sandbox: &'a Sandbox,
    server: Process,
}

impl<'a> Tmux<'a> {
    /// An interactive shell at 80x24, to which `command` has been typed.
    pub fn start(sandbox: &'a Sandbox, command: &str) -> Self {
        sandbox.run("tmux -V").exits(0);
        let server = sandbox.spawn("LC_ALL=C.UTF-8 exec tmux -u -D -f /dev/null -S tmux.sock");
        let tmux = Self { sandbox, server };
        wait_until("tmux", || {
            sandbox.run("tmux -N -S tmux.sock set -g status off").status.success()
        });
        tmux.call("new-session -d -x 80 -y 24 env PS1=prompt: sh -i");
        tmux.shows("prompt:");
        tmux.enter(command);
        tmux
    }

    #[track_caller]
    pub fn call(&self, arguments: &str) -> String {
        self.sandbox.run(&format!("exec tmux -N -u -S tmux.sock {arguments}")).exits(0).out
    }

    /// Keys by tmux's names.
    pub fn press(&self, keys: &str) {
        self.call(&format!("send-keys {keys}"));
    }

    pub fn enter(&self, line: &str) {
        self.press(&format!("'{line}' Enter"));
    }

    pub fn format(&self, format: &str) -> String {
        self.call(&format!("display-message -p '{format}'")).trim().to_owned()
    }

    #[track_caller]
    pub fn until(&self, what: &str, is_true: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let found = poll(|| {
            screen = self.call("capture-pane -p");
            is_true(&screen).then_some(())
        });
        assert!(found.is_some(), "the screen never showed {what}:\n{screen}");
        println!("{screen}");
        screen
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// A capture may fall between two keys, or in the middle of a frame.
    #[track_caller]
    pub fn shows_together(&self, texts: [&str; 2]) {
        self.until(&texts.join(" with "), |screen| texts.iter().all(|text| screen.contains(text)));
    }

    /// Waits for the words of a job's row to satisfy `is_true`.
    #[track_caller]
    pub fn row(&self, id: &str, is_true: impl Fn(&[&str]) -> bool) {
        self.until(&format!("the row of job {id} as expected"), |screen| {
            let rows = screen.lines().skip(3).map(|line| line.split_whitespace().collect());
            rows.into_iter().any(|words: Vec<_>| words.first() == Some(&id) && is_true(&words))
        });
    }

    #[track_caller]
    pub fn state(&self, id: &str, state: &str) {
        self.row(id, |words| words.contains(&state));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.call("kill-server");
            self.server.wait();
            std::fs::remove_file(self.sandbox.path("tmux.sock")).ok();
        }
    }
}
