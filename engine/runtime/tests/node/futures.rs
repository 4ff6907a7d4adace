//! The forms that an async program uses.

use std::{future::poll_fn, pin::Pin, time::Duration};

use futures_core::Stream;
use ringway::{Error, Event, Unready};

use crate::support::*;

/// The test has one thread, so the node gets ready only if waiting for it leaves that free.
#[tokio::test]
async fn a_node_is_awaited_followed_and_left_without_blocking() {
    let node = TestNode::start(builder("a").join("seed.test").resolver(|_, _| Ok(vec![])));
    let early = node.wait_ready_async(Duration::from_millis(30)).await;
    assert!(matches!(early, Err(Error::NotReady(Unready::Joining))), "{early:?}");

    let (mut events, ready) = (node.events().unwrap(), node.wait_ready_async(PATIENCE));
    let ready = tokio::spawn(ready);
    tokio::task::yield_now().await;
    let mut options = ringway::InitOptions::default();
    options.despite_silent_peers = true;
    node.init(options).unwrap();
    ready.await.unwrap().unwrap();
    assert_eq!(node.request_async("key", "x").await.unwrap().payload, b"x");

    node.leave_async().await.unwrap();
    assert!(matches!(node.wait_timeout(Duration::ZERO), Some(Ok(()))));
    assert!(matches!(node.wait_ready_async(PATIENCE).await, Err(Error::Stopped)));
    let mut seen = Vec::new();
    while let Some(event) = poll_fn(|context| Pin::new(&mut events).poll_next(context)).await {
        seen.push(event.unwrap());
    }
    assert!(seen.iter().any(|event| matches!(event, Event::Founded(_))), "{seen:?}");
    assert!(seen.iter().any(|event| matches!(event, Event::RangeGained { .. })), "{seen:?}");
}
