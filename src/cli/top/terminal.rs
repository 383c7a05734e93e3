//! Takes the terminal over, and gives it back however `top` ends.

use std::io::{self, Stdout, stdout};
use std::sync::mpsc::Sender;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::{Frame, Terminal};

use super::input::TopInput;
use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::sys::signals;

const CANNOT_DRAW: fn() -> &'static str = || "cannot use the terminal";

/// Never dropped, as ratatui's `Drop` prints, and that panics if the terminal has hung up.
type Canvas = std::mem::ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>;

pub struct Screen(Canvas);

fn enter() -> io::Result<()> {
    enable_raw_mode()?;
    // Pasted text must not be taken for keys that stop jobs.
    execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste)
}

/// This fails only if the terminal has gone, and then there is nothing to restore.
fn leave() {
    execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show).ok();
    disable_raw_mode().ok();
}

/// Starts a thread that sends the loop whatever `next` gives.
fn relay(
    sender: &Sender<TopInput>,
    mut next: impl FnMut() -> Result<TopInput> + Send + 'static,
) -> Result<()> {
    let sender = sender.clone();
    let pass_on = move || while sender.send(next().unwrap_or_else(TopInput::Failed)).is_ok() {};
    std::thread::Builder::new().spawn(pass_on).map(drop).context(|| "cannot start a thread")
}

impl Screen {
    /// Keys and signals are sent to `sender`. No other thread may have been started yet.
    pub fn open(sender: &Sender<TopInput>) -> Result<Self> {
        use Signal as S;
        let fatal = [S::HUP, S::INT, S::QUIT, S::TERM, S::USR1, S::USR2, S::TSTP];
        let caught = signals::set_of(fatal.into_iter().filter(|it| !signals::is_ignored(*it)));
        caught.thread_block().context(|| "cannot block signals")?;
        relay(sender, move || {
            let number = caught.wait().context(|| "cannot wait for signals")? as i32;
            Ok(TopInput::Signal(S::from_number(number).unwrap_or(S::TERM)))
        })?;
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report_panic(panic);
            std::process::exit(101);
        }));
        let canvas = Terminal::new(CrosstermBackend::new(stdout())).context(CANNOT_DRAW)?;
        let mut screen = Self(Canvas::new(canvas));
        enter().context(CANNOT_DRAW)?;
        screen.repaint()?;
        relay(sender, || {
            event::read().map(TopInput::Terminal).context(|| "cannot read the keyboard")
        })?;
        Ok(screen)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> Result<()> {
        self.0.draw(paint).map(drop).context(CANNOT_DRAW)
    }

    /// Makes the next [`Self::draw`] write every cell.
    pub fn repaint(&mut self) -> Result<()> {
        // `Terminal::clear` would ask where the cursor is, and race the keyboard's thread for it.
        self.0.swap_buffers();
        execute!(stdout(), Clear(ClearType::All)).context(CANNOT_DRAW)
    }

    /// Stops this process as Ctrl-Z does, and returns after `fg`.
    pub fn pause(&mut self) -> Result<()> {
        leave();
        signals::raise_with_default_action(Signal::TSTP).context(|| "cannot stop")?;
        enter().context(CANNOT_DRAW)?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}
