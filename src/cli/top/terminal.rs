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

use super::News;
use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::sys::signals;

const CANNOT_DRAW: fn() -> &'static str = || "cannot use the terminal";

/// It is never dropped, as it would then print, and panic if the terminal has hung up.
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

/// Passes on what `next` gives, from a thread of its own.
fn relay(
    news: &Sender<News>,
    mut next: impl FnMut() -> Result<News> + Send + 'static,
) -> Result<()> {
    let news = news.clone();
    let pass_on = move || while news.send(next().unwrap_or_else(News::Broken)).is_ok() {};
    std::thread::Builder::new().spawn(pass_on).map(drop).context(|| "cannot start a thread")
}

impl Screen {
    /// Keys and signals arrive as `news`. No other thread may have been started yet.
    pub fn open(news: &Sender<News>) -> Result<Self> {
        use Signal as S;
        let fatal = [S::HUP, S::INT, S::QUIT, S::TERM, S::USR1, S::USR2, S::TSTP];
        let caught = signals::set_of(fatal.into_iter().filter(|it| !signals::is_ignored(*it)));
        caught.thread_block().context(|| "cannot block signals")?;
        relay(news, move || {
            let number = caught.wait().context(|| "cannot wait for signals")? as i32;
            Ok(News::Signal(S::from_number(number).unwrap_or(S::TERM)))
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
        relay(news, || event::read().map(News::Input).context(|| "cannot read the keyboard"))?;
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
        signals::suffer(Signal::TSTP).context(|| "cannot stop")?;
        enter().context(CANNOT_DRAW)?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}
