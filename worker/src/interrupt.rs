//! Ctrl-C and SIGTERM. A command may take the first to stop in good order; any other ends it at once.

use std::sync::Mutex;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

static HANDLER: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Takes the next signal, for as long as the receiver is kept.
pub fn handle_next() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    *HANDLER.lock().expect("no panic under this lock") = Some(sender);
    receiver
}

/// Ends at the first signal that no command takes.
pub async fn unhandled() -> Result<()> {
    let (mut interrupts, mut terminations) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    loop {
        tokio::select! {
            _ = interrupts.recv() => {}
            _ = terminations.recv() => {}
        }
        let handler = HANDLER.lock().expect("no panic under this lock").take();
        if handler.is_none_or(|handler| handler.send(()).is_err()) {
            return Ok(());
        }
    }
}
