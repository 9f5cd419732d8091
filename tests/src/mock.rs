//! What the harness's own HTTP servers share.

use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

/// An error closes the connection.
pub(crate) type Reply = Result<Response<Full<Bytes>>>;

/// On a free port of loopback. Returns the URL, and the task that accepts connections.
pub(crate) fn serve<F: Future<Output = Reply> + Send + 'static>(
    runtime: &Runtime,
    respond: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Result<(String, JoinHandle<Result<()>>)> {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let accept = async move {
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond.clone())),
            );
        }
    };
    Ok((url, runtime.spawn(accept)))
}

pub(crate) fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().expect("no panic under this lock")
}
