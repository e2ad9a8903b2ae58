//! Loopback ports that no other test takes.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

/// Ports come from below the range that the kernel gives to outgoing connections.
const FIRST: u16 = 20_000;
const COUNT: u16 = 6_000;

/// A free TCP and UDP port on loopback. It stays ours, across restarts of whatever listens on it, until dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Listening on the port's twin is the lock, which the kernel releases however the process ends.
    _lock: TcpListener,
}

impl Port {
    /// Reserves one.
    pub fn reserve() -> Self {
        let claim = |number| {
            let lock = TcpListener::bind((Ipv4Addr::LOCALHOST, number + COUNT)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        let start = fastrand::u16(..COUNT);
        (0..COUNT)
            .find_map(|step| claim(FIRST + (start + step) % COUNT))
            .expect("no free port on loopback")
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

/// Shows `127.0.0.1:<number>`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
