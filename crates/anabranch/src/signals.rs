//! The signals that ask a command to stop.

use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::failure::Failure;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED_STATUS: i32 = 130;
/// Signals this close together count as one: `timeout`, for one, signals both the process and its group.
const ECHO_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    echoes_until: Instant,
}

impl StopSignals {
    pub(crate) fn new() -> Result<Self, Failure> {
        let listen = |kind| signal(kind).map_err(|error| Failure::new(format!("cannot handle signals: {error}")));
        let (terminate, interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, echoes_until: Instant::now() })
    }

    pub(crate) async fn next(&mut self) -> &'static str {
        loop {
            let name = tokio::select! {
                _ = self.terminate.recv() => "SIGTERM",
                _ = self.interrupt.recv() => "SIGINT",
            };
            let now = Instant::now();
            if now >= self.echoes_until {
                self.echoes_until = now + ECHO_WAIT;
                return name;
            }
        }
    }
}

/// Tells a command to wind up at the first signal. The second ends the program at once.
pub(crate) struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let mut signals = StopSignals::new()?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            signals.next().await;
            sender.send_replace(true);
            signals.next().await;
            std::process::exit(INTERRUPTED_STATUS);
        });
        Ok(Self(receiver))
    }

    pub(crate) fn has_come(&self) -> bool {
        *self.0.borrow()
    }

    /// The outcome of `work`, unless the signal comes first.
    pub(crate) async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if self.has_come() {
            return None;
        }
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = self.0.wait_for(|has_come| *has_come) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{self, getpid, kill_process};

    use super::*;

    #[tokio::test]
    async fn a_signal_that_follows_another_at_once_is_not_a_second_one() {
        let (mut signals, mut witness) = (StopSignals::new().unwrap(), signal(SignalKind::terminate()).unwrap());
        let mut raise = async || {
            kill_process(getpid(), process::Signal::TERM).unwrap();
            witness.recv().await;
        };
        raise().await;
        let before = Instant::now();
        signals.next().await;
        assert!(signals.echoes_until >= before + ECHO_WAIT);

        // However slow this machine is, the next one comes at once.
        signals.echoes_until += Duration::from_secs(3600);
        raise().await;
        assert!(tokio::time::timeout(Duration::from_millis(50), signals.next()).await.is_err());

        signals.echoes_until = before;
        raise().await;
        assert_eq!(signals.next().await, "SIGTERM");
    }
}
