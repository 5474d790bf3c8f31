//! Does what Rust's test suites do, and prints a line for each probe.

use std::error::Error;
use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn probe<T: Debug>(name: &str, run: impl FnOnce() -> Outcome<T>) {
    match run() {
        Ok(value) => println!("{name}: {value:?}"),
        Err(error) => println!("{name}: failed: {error}"),
    }
}

fn tcp(address: &str) -> Outcome<(String, bool, bool, bool)> {
    let listener = TcpListener::bind(address)?;
    let mut client = TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_secs(60))?;
    let (mut server, peer) = listener.accept()?;
    client.set_nodelay(true)?;
    client.write_all(b"hello")?;
    client.shutdown(std::net::Shutdown::Write)?;
    let mut word = String::new();
    server.read_to_string(&mut word)?;
    Ok((word, peer == client.local_addr()?, server.local_addr()? == listener.local_addr()?, client.nodelay()?))
}

fn main() -> Outcome<()> {
    if env::args().len() > 1 {
        std::process::abort(); // a worker that crashes
    }
    let temp = env::temp_dir().join(format!("rust-{}", std::process::id()));
    fs::create_dir(&temp)?;

    probe("tcp", || tcp("127.0.0.1:0"));
    probe("tcp-ipv6", || tcp("[::1]:0"));
    probe("udp", || {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.send_to(b"hello", socket.local_addr()?)?;
        Ok(socket.recv(&mut [0; 8])?)
    });
    probe("unix", || {
        let path = temp.join("socket");
        let listener = UnixListener::bind(&path)?;
        let client = UnixStream::connect(&path)?;
        Ok((client.peer_addr()?.as_pathname() == Some(&path), listener.accept()?.1.is_unnamed()))
    });
    probe("unix-datagram", || {
        let (left, right) = UnixDatagram::pair()?;
        left.send(b"hello")?;
        Ok(right.recv(&mut [0; 8])?)
    });
    probe("workers", || Ok(Command::new(env::current_exe()?).arg("worker").status()?.signal()));
    probe("threads", || {
        let threads: Vec<_> = (0..100).map(|i| thread::spawn(move || i)).collect();
        Ok(threads.into_iter().flat_map(|thread| thread.join()).sum::<i32>())
    });
    probe("temp-files", || {
        fs::copy("/bin/echo", temp.join("echo"))?;
        Ok(Command::new(temp.join("echo")).arg("ran").output()?.stdout)
    });
    Ok(fs::remove_dir_all(temp)?)
}
