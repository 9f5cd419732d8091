//! A server as it seems from further away.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use url::Url;

/// The URL of a relay to a server on loopback, whose answers come late by `delay`. It lasts as long as the process.
pub fn delayed(server: &Url, delay: Duration) -> Result<Url> {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0")?, server.port().context("a server has a port")?);
    let mut relay = server.clone();
    relay.set_port(Some(listener.local_addr()?.port())).expect("a server's URL");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || pass_on(&client, &TcpStream::connect(("127.0.0.1", port))?, delay));
        }
    });
    Ok(relay)
}

fn pass_on(mut client: &TcpStream, mut server: &TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (sent, under_way) = mpsc::sync_channel(256);
    thread::scope(|scope| {
        scope.spawn(move || {
            io::copy(&mut client, &mut server).ok();
            server.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = server.read(&mut buffer)
                && sent.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
            {}
        });
        let passed = under_way.into_iter().try_for_each(|(due, bytes)| {
            sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)
        });
        client.shutdown(Shutdown::Both).and(passed)
    })
}
