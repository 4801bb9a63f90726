//! A TCP relay that can be cut. It has its address before the server behind it does.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    sockets: Vec<TcpStream>,
    is_dropped: bool,
}

pub struct Cable {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Cable {
    /// It hangs up on everyone until it is plugged in.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.is_dropped {
                    return;
                }
                if let Some(Ok(far)) = state.target.map(TcpStream::connect) {
                    relay(&near, &far);
                    relay(&far, &near);
                    state.sockets.extend([near, far]);
                }
            }
        });
        Self { address, state }
    }

    pub fn to(target: SocketAddr) -> Self {
        let cable = Self::new();
        cable.plug_into(target);
        cable
    }

    pub fn plug_into(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = Some(target);
    }

    /// Ends the connections there are, losing whatever is on its way.
    pub fn cut(&self) {
        for socket in self.state.lock().unwrap().sockets.drain(..) {
            let _already_closed = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_dropped = true;
        self.cut();
        let _wakes_the_listener = TcpStream::connect(self.address);
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let _ends_either_way = io::copy(&mut from, &mut to);
        let _already_closed = to.shutdown(Shutdown::Both);
    });
}
