//! What one client of a large ring costs in memory and in datagrams.
//!
//! `cargo run --release -p ringway-sim --example client -- [NODES]`

use std::time::Duration;

use anyhow::Result;
use ringway_sim::{
    Settings, World,
    check::lossless,
    world::{Access, Way},
};

const IDLE: Duration = Duration::from_secs(3);

fn main() -> Result<()> {
    let nodes: usize = std::env::args().nth(1).map_or(Ok(1000), |text| text.parse())?;
    let mut world = World::new(1, Settings::default());
    world.grow(nodes)?;
    world.settle(Duration::from_secs(60))?;
    let host = world.add_host();
    // With ten keys for each node, nearly every node owns one.
    for keys in [1, nodes / 10, 10 * nodes] {
        let (client, first) =
            (world.start_client(host, Access::Guest, &[0]), world.messages().len());
        let keys: Vec<_> = (0..keys).map(usize::to_le_bytes).collect();
        for some in keys.chunks(100) {
            world.enter_by(
                Way::Client,
                0,
                &some.iter().map(|key| (&key[..], true, 64)).collect::<Vec<_>>(),
            );
            world.run_for(Duration::from_millis(1))?;
        }
        world.run_until_ok(IDLE, |world| lossless::check(&world.messages()[first..]))?;
        world.run_for(Duration::from_secs(1))?;
        let calls = world.messages()[first..].iter().filter_map(|message| message.call.as_ref());
        let owners = calls.map(|call| call.host).collect::<std::collections::BTreeSet<_>>().len();
        let busy = world.client_statistics(client).datagrams;
        world.run_for(IDLE)?;
        let idle = world.client_statistics(client).datagrams - busy;
        let bytes = -allocation_counter::measure(|| world.kill_program(client)).bytes_current;
        println!(
            "{} requests to {owners} of {nodes} nodes: {busy} datagrams, then {idle} in {IDLE:?} \
             of idling; the client holds {bytes} bytes",
            keys.len(),
        );
    }
    Ok(())
}
