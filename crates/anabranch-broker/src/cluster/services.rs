//! The list of all that this node answers its peers.

use std::sync::Arc;

use super::{bounds, defaults, gossip, quorum, registration, steering};
use crate::node::Node;
use crate::rpc::Services;

pub(crate) fn offer_services(node: &Arc<Node>) {
    let mut services = Services::default();
    node.mesh.add_services(&mut services);
    node.metadata.add_services(&mut services);
    crate::audit::add_services(node, &mut services);
    crate::transactions::add_services(node, &mut services);
    services.answer(node, gossip::answer_report);
    services.answer(node, gossip::answer_settle);
    services.answer(node, registration::answer_register);
    services.answer(node, steering::answer_give_back);
    services.answer(node, defaults::answer_defaults);
    services.answer(node, bounds::answer_bounds);
    services.answer(node, quorum::answer_describe);
    crate::shadow::add_services(node, &mut services);
    crate::moves::add_services(node, &mut services);
    crate::recovery::add_services(node, &mut services);
    node.peers.offer(services);
}
