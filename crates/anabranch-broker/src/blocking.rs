//! Runs work that waits for the disk, or takes long, away from the threads that serve connections.

/// Runs `work` on the runtime's blocking pool. It goes on even if this future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
