//! One increment, by each system's usual asynchronous client with its default settings.

use std::{collections::HashMap, net::SocketAddr, path::PathBuf, rc::Rc};

use anyhow::{Context, Result};
use async_nats::Subject;
use futures_util::StreamExt;
use redis::{AsyncCommands, cluster::ClusterClient, cluster_async::ClusterConnection};
use ringway::{Client, ClientOptions};
use xxhash_rust::xxh3::xxh3_64;

pub trait Counters: Clone + 'static {
    /// Returns the key's new count.
    async fn increment(&mut self, key: &[u8]) -> Result<u64>;
}

fn count_in(reply: &[u8]) -> Result<u64> {
    Ok(str::from_utf8(reply)?.parse()?)
}

#[derive(Clone)]
pub struct Ringway(Client);

impl Ringway {
    pub fn connect(address: SocketAddr, key_file: Option<PathBuf>) -> Result<Ringway> {
        let keys = Some(ringway::read_keys(&key_file.context("ringway needs --key-file")?)?);
        Ok(Ringway(Client::connect_with(address, ClientOptions { keys, ..Default::default() })?))
    }
}

impl Counters for Ringway {
    async fn increment(&mut self, key: &[u8]) -> Result<u64> {
        count_in(&self.0.request_async(key, "").await?.payload)
    }
}

/// One connection to each node, which pipelines the tasks' commands.
#[derive(Clone)]
pub struct Valkey(ClusterConnection);

impl Valkey {
    pub async fn connect(address: SocketAddr) -> Result<Valkey> {
        Ok(Valkey(
            ClusterClient::new([format!("redis://{address}")])?.get_async_connection().await?,
        ))
    }
}

impl Counters for Valkey {
    async fn increment(&mut self, key: &[u8]) -> Result<u64> {
        Ok(self.0.incr(key, 1).await?)
    }
}

/// The caller picks the partition, which spares the server a mapping and a subject for each key.
#[derive(Clone)]
pub struct Nats {
    client: async_nats::Client,
    subjects: Rc<[Subject]>,
}

fn subject(partition: usize) -> Subject {
    format!("count.{partition}").into()
}

impl Nats {
    pub async fn connect(address: SocketAddr, partitions: usize) -> Result<Nats> {
        let client = async_nats::connect(address.to_string()).await?;
        Ok(Nats { client, subjects: (0..partitions).map(subject).collect() })
    }

    pub async fn respond(address: SocketAddr, partition: usize) -> Result<()> {
        let client = async_nats::connect(address.to_string()).await?;
        let mut requests = client.subscribe(subject(partition)).await?;
        client.flush().await?;
        println!("ready");
        let mut counts = HashMap::<Vec<u8>, u64>::new();
        while let Some(request) = requests.next().await {
            // A copy, since the payload would keep the whole read buffer alive.
            let count = counts.entry(request.payload.to_vec()).or_default();
            *count += 1;
            let inbox = request.reply.context("a request names no inbox")?;
            client.publish(inbox, count.to_string().into()).await?;
        }
        Ok(())
    }
}

impl Counters for Nats {
    async fn increment(&mut self, key: &[u8]) -> Result<u64> {
        let subject = self.subjects[xxh3_64(key) as usize % self.subjects.len()].clone();
        count_in(&self.client.request(subject, key.to_vec().into()).await?.payload)
    }
}
