//! Saying how far long work is.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// One line on standard error, which a terminal rewrites. Work that is quick shows none.
pub struct Progress {
    due: Instant,
    on_terminal: bool,
    shown: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            due: Instant::now() + Duration::from_secs(1),
            on_terminal: std::io::stderr().is_terminal(),
            shown: false,
        }
    }
}

impl Progress {
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        if Instant::now() >= self.due {
            self.due = Instant::now() + Duration::from_millis(if self.on_terminal { 500 } else { 5000 });
            self.shown = true;
            eprint!("{}{}", text(), if self.on_terminal { "\x1b[K\r" } else { "\n" });
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown && self.on_terminal {
            eprint!("\x1b[K");
        }
    }
}
