//! HTTP servers on loopback, for stand-ins.

use axum::Router;
use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::{Authority, Identity, Port, block_on, runtime};

/// Serves a [`Router`] on loopback until dropped.
pub struct Server {
    port: Port,
    router: Router,
    tls: Option<TlsAcceptor>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    /// Serves plain HTTP.
    pub fn http(router: Router) -> Self {
        Self::start(Port::reserve(), router, None)
    }

    /// Serves HTTPS with a certificate from `authority`.
    pub fn https(router: Router, authority: &Authority) -> Self {
        Self::start(Port::reserve(), router, Some(&authority.server()))
    }

    /// Serves on a port that was reserved earlier, with TLS if there is an identity.
    pub fn start(port: Port, router: Router, identity: Option<&Identity>) -> Self {
        let server =
            Self { port, router, tls: identity.map(Identity::acceptor), task: Mutex::new(None) };
        server.resume();
        server
    }

    /// Its base URL, with no slash at the end.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.port)
    }

    /// Closes every connection and refuses new ones.
    pub fn stop(&self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
            let _ = block_on(task);
        }
    }

    /// Listens again, on the same port.
    pub fn resume(&self) {
        self.task.lock().get_or_insert_with(|| {
            let address = self.port.address();
            // A child that another thread is starting holds our last socket until it has loaded its program.
            let listener = crate::eventually(&format!("{address} to be free"), || {
                block_on(TcpListener::bind(address)).map_err(|error| error.to_string())
            });
            runtime().spawn(accept(listener, self.router.clone(), self.tls.clone()))
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(task) = self.task.get_mut() {
            task.abort();
        }
    }
}

async fn accept(listener: TcpListener, router: Router, tls: Option<TlsAcceptor>) {
    let mut connections = JoinSet::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            connections.spawn(serve(stream, router.clone(), tls.clone()));
        }
        while connections.try_join_next().is_some() {}
    }
}

fn serve(
    stream: TcpStream,
    router: Router,
    tls: Option<TlsAcceptor>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async move {
        stream.set_nodelay(true)?;
        let (http, service) =
            (hyper::server::conn::http1::Builder::new(), TowerToHyperService::new(router));
        match tls {
            Some(tls) => {
                http.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await?
            }
            None => http.serve_connection(TokioIo::new(stream), service).await?,
        }
        Ok(())
    })
}
