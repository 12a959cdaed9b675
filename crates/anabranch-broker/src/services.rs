//! The list of all that this node answers its peers.

use std::sync::Arc;

use crate::node::Node;
use crate::rpc::Services;
use crate::{audit, cluster, moves, recovery, shadow, transactions};

pub(crate) fn offer(node: &Arc<Node>) {
    let mut services = Services::default();
    node.mesh.add_services(&mut services);
    node.metadata.add_services(&mut services);
    audit::add_services(node, &mut services);
    transactions::add_services(node, &mut services);
    cluster::add_services(node, &mut services);
    shadow::add_services(node, &mut services);
    moves::add_services(node, &mut services);
    recovery::add_services(node, &mut services);
    node.peers.offer(services);
}
