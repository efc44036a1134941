//! A Cluster of three primaries.

use std::time::Duration;

use crate::{Program, Server, eventually, free_port};

const SLOTS: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

/// A running Cluster.
pub struct Cluster {
    /// Three primaries, and then the nodes that have been added.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Returns once it is serving.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (first, last) in SLOTS {
            let node = cluster.introduce_node();
            cluster.nodes[node].run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
        }
        cluster.await_agreement();
        cluster
    }

    /// For a client. It names only the second node.
    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{}", self.nodes[1].port)
    }

    /// Adds a primary with no slots, and returns its index.
    pub fn add_node(&mut self) -> usize {
        let node = self.introduce_node();
        self.await_agreement();
        node
    }

    fn introduce_node(&mut self) -> usize {
        let bus = free_port();
        let node = Server::of(
            Program::redis(),
            &format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 1500\n\
             cluster-replica-validity-factor 0\ncluster-allow-replica-migration no"
            ),
        );
        node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", self.nodes.len() + 1));
        for other in &self.nodes {
            other.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
        }
        self.nodes.push(node);
        for node in &self.nodes {
            eventually("the nodes have met", || {
                let known: String = node.run("CLUSTER NODES");
                known.lines().count() == self.nodes.len() && !known.contains("handshake")
            });
        }
        self.nodes.len() - 1
    }

    /// Adds a replica of a primary, and returns its index.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        let replica = self.add_node();
        self.nodes[replica].run::<()>(&format!("CLUSTER REPLICATE {}", self.id(primary)));
        self.nodes[replica].await_sync();
        for node in &self.nodes {
            eventually("the replica is known", || {
                !node
                    .run::<Vec<String>>(&format!("CLUSTER REPLICAS {}", self.id(primary)))
                    .is_empty()
            });
        }
        replica
    }

    /// Waits until every running node says that all slots are served.
    pub fn await_agreement(&self) {
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            eventually("the Cluster is up", || {
                let info: String = node.run("CLUSTER INFO");
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            });
        }
    }

    /// The index of the primary that a key belonged to at the start.
    pub fn first_owner(&self, key: &str) -> usize {
        SLOTS.partition_point(|&(_, last)| last < self.slot(key))
    }

    /// A key's slot.
    pub fn slot(&self, key: &str) -> u16 {
        self.nodes[1].run(&format!("CLUSTER KEYSLOT {key}"))
    }

    /// Moves slots from one node to another, and leaves them half moved for `linger` on the way.
    pub fn migrate(&self, slots: &[u16], from: usize, to: usize, linger: Duration) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let (source_id, target_id) = (self.id(from), self.id(to));
        let move_keys = |slot| {
            for key in source.run::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")) {
                source
                    .run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000 REPLACE", target.port));
            }
        };
        for slot in slots {
            target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
            source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
        }
        std::thread::sleep(linger);
        slots.iter().for_each(move_keys);
        std::thread::sleep(linger);
        for slot in slots {
            for node in [target, source].into_iter().chain(&self.nodes) {
                node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
            }
        }
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].run("CLUSTER MYID")
    }
}
