//! The table of what a node answers.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use prost::Message;

use super::{Call, RpcError, Wire};

type Answer = BoxFuture<'static, Result<Bytes, RpcError>>;
type Session = BoxFuture<'static, Result<(), RpcError>>;

/// It holds its handlers' state weakly, since that state holds the table.
#[derive(Default)]
pub(crate) struct Services {
    calls: HashMap<u16, Box<dyn Fn(Bytes) -> Answer + Send + Sync>>,
    streams: HashMap<u16, Box<dyn Fn(Wire) -> Session + Send + Sync>>,
}

impl Services {
    /// A handler is dropped if its connection breaks. It shares a task with that connection's others.
    pub(crate) fn answer<S, C, F>(&mut self, state: &Arc<S>, handle: fn(Arc<S>, C) -> F)
    where
        S: Send + Sync + 'static,
        C: Call,
        F: Future<Output = C::Response> + Send + 'static,
    {
        let state = Arc::downgrade(state);
        let answer = move |body: Bytes| match alive(&state).and_then(|state| Ok(handle(state, C::decode(body)?))) {
            Ok(handling) => handling.map(|response| Ok(response.encode_to_vec().into())).boxed(),
            Err(error) => ready(Err(error)).boxed(),
        };
        assert!(self.calls.insert(C::SERVICE, Box::new(answer)).is_none(), "two calls are service {}", C::SERVICE);
    }

    /// `handle` gets a connection of its own each time that a peer opens a stream to `service`.
    pub(crate) fn accept<S, F>(&mut self, service: u16, state: &Arc<S>, handle: fn(Arc<S>, Wire) -> F)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<(), RpcError>> + Send + 'static,
    {
        let state = Arc::downgrade(state);
        let session = move |wire| match alive(&state) {
            Ok(state) => handle(state, wire).boxed(),
            Err(error) => ready(Err(error)).boxed(),
        };
        assert!(self.streams.insert(service, Box::new(session)).is_none(), "two streams are service {service}");
    }

    pub(super) fn call(&self, service: u16, body: Bytes) -> Answer {
        self.calls.get(&service).map_or_else(|| ready(Err(unknown(service.into()))).boxed(), |answer| answer(body))
    }

    pub(super) fn stream(&self, service: u32, wire: Wire) -> Session {
        match u16::try_from(service).ok().and_then(|service| self.streams.get(&service)) {
            Some(session) => session(wire),
            None => ready(Err(unknown(service))).boxed(),
        }
    }
}

fn alive<S>(state: &Weak<S>) -> Result<Arc<S>, RpcError> {
    state.upgrade().ok_or_else(|| RpcError::Refused("the node is stopping".into()))
}

fn unknown(service: u32) -> RpcError {
    RpcError::Refused(format!("this release has no service {service}"))
}
