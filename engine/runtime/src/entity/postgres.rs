//! The store for PostgreSQL.

use std::{fmt, sync::Mutex};

use tokio::{sync::Semaphore, task::AbortHandle};
use tokio_postgres::{
    Client, Config, NoTls, Socket, Statement,
    tls::{MakeTlsConnect, TlsConnect},
};

use super::{Result, Row, Store, store::Boxed};
use crate::Epoch;

/// Of one node. Commits that wait together share a sync of the server's log.
const CONNECTIONS_DEFAULT: usize = 8;

/// Asked first, so that a role which may not create tables can use one that is there.
const HAS_TABLE: &str = "SELECT to_regclass('ringway_entities') IS NOT NULL";

/// One transaction. Without the lock, two that run at once can collide.
const CREATE: &str = "SELECT pg_advisory_xact_lock(7410);
    CREATE TABLE IF NOT EXISTS ringway_entities
    (key bytea PRIMARY KEY, epoch bigint NOT NULL, version bigint NOT NULL, state bytea)";

const LOAD: &str = "INSERT INTO ringway_entities AS e (key, epoch, version) VALUES ($1, $2, 1)
    ON CONFLICT (key) DO UPDATE SET epoch = $2, version = e.version + 1 WHERE e.epoch <= $2
    RETURNING version, state";

const SAVE: &str = "UPDATE ringway_entities SET state = $4, version = version + 1
    WHERE key = $1 AND epoch = $2 AND version = $3";

/// Keeps entities in the table `ringway_entities`, which it makes if it is missing. It connects
/// when it is first needed, and again after any failure.
pub struct Postgres {
    connect: Box<dyn Fn() -> Boxed<'static, (Client, Driver)> + Send + Sync>,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

/// Closes the socket when dropped, even if the server has stopped answering.
struct Driver(AbortHandle);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Connection {
    client: Client,
    load: Statement,
    save: Statement,
    _driver: Driver,
}

impl Postgres {
    /// A store without TLS, from `postgres://user:password@host/database` or `host=… user=…`.
    pub fn new(url: &str) -> Result<Postgres, tokio_postgres::Error> {
        Ok(Postgres::with_tls(url.parse()?, NoTls))
    }

    /// A store that connects through `tls`, such as that of `tokio-postgres-rustls`.
    pub fn with_tls<T>(config: Config, tls: T) -> Postgres
    where
        T: MakeTlsConnect<Socket, Stream: Send, TlsConnect: Send> + Clone + Send + Sync + 'static,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let connect = move || -> Boxed<'static, _> {
            let (config, tls) = (config.clone(), tls.clone());
            Box::pin(async move {
                let (client, socket) = config.connect(tls).await?;
                Ok((client, Driver(tokio::spawn(socket).abort_handle())))
            })
        };
        let permits = Semaphore::new(CONNECTIONS_DEFAULT);
        Postgres { connect: Box::new(connect), permits, idle: Mutex::default() }
    }

    /// The most connections that it opens, by default 8, and at least 1.
    #[must_use]
    pub fn connections(self, count: u16) -> Postgres {
        Postgres { permits: Semaphore::new(count.max(1).into()), ..self }
    }

    async fn take(&self) -> Result<Connection> {
        let idle = || self.idle.lock().expect("nothing panics under this lock").pop();
        if let Some(open) = std::iter::from_fn(idle).find(|idle| !idle.client.is_closed()) {
            return Ok(open);
        }
        let (client, _driver) = (self.connect)().await?;
        if !client.query_one(HAS_TABLE, &[]).await?.try_get::<_, bool>(0)? {
            client.batch_execute(CREATE).await?;
        }
        let (load, save) = (client.prepare(LOAD).await?, client.prepare(SAVE).await?);
        Ok(Connection { client, load, save, _driver })
    }

    /// Only a connection whose statement has succeeded comes back.
    fn put_back(&self, connection: Connection) {
        self.idle.lock().expect("nothing panics under this lock").push(connection);
    }
}

impl Store for Postgres {
    async fn load(&self, key: &[u8], epoch: Epoch) -> Result<Option<Row>> {
        let epoch = i64::try_from(epoch.0)?;
        let _permit = self.permits.acquire().await?;
        let connection = self.take().await?;
        let row = connection.client.query_opt(&connection.load, &[&key, &epoch]).await?;
        self.put_back(connection);
        let Some(row) = row else { return Ok(None) };
        Ok(Some(Row { version: row.try_get::<_, i64>(0)?.try_into()?, state: row.try_get(1)? }))
    }

    async fn save(&self, key: &[u8], epoch: Epoch, row: &Row) -> Result<bool> {
        let (epoch, version) = (i64::try_from(epoch.0)?, i64::try_from(row.version)?);
        let _permit = self.permits.acquire().await?;
        let connection = self.take().await?;
        let Connection { client, save, .. } = &connection;
        let changed = client.execute(save, &[&key, &epoch, &version, &row.state]).await?;
        self.put_back(connection);
        Ok(changed == 1)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}
