//! What each admin path answers.

use ringway::{Error, Node};
use ringway_proto::limits::KEY_BYTES_MAX;

use super::{
    cluster::ClusterView,
    http::{BAD_REQUEST, NOT_FOUND, OK, Request, Response, UNAVAILABLE},
    metrics,
    views::{MemberView, OwnerView, StatusView, lack_of_keys},
};

const PATHS: &str = "/livez /readyz /readyz?handler /metrics /v1/status /v1/members /v1/cluster /v1/owner?key=KEY /v1/watch";

/// Answers one request, unless that waits for other nodes and must be tried again.
pub fn answer(node: &Node, request: &Request) -> Option<Response> {
    route(node, request).unwrap_or_else(|stopped| Some(Response::text(UNAVAILABLE, stopped)))
}

fn route(node: &Node, request: &Request) -> Result<Option<Response>, Error> {
    Ok(Some(match request.path {
        "/" => Response::text(OK, PATHS.replace(' ', "\n")),
        "/livez" if node.is_live() => Response::text(OK, "live"),
        "/livez" => Response::text(UNAVAILABLE, "one of the node's loops has stalled or stopped"),
        "/readyz" => {
            let status = node.status()?;
            let keyless = lack_of_keys(&status).filter(|_| request.parameter("handler").is_some());
            match status.unready.or(keyless) {
                None => Response::text(OK, "ready"),
                Some(reason) => Response::text(UNAVAILABLE, reason),
            }
        }
        "/metrics" => {
            let members = node.member_count()?;
            Response::metrics(metrics::page(&node.status()?, members, &node.metrics()?))
        }
        "/v1/status" => {
            Response::json(&StatusView::new(&node.status()?, node.addresses(), node.disk_free()))
        }
        "/v1/members" => {
            Response::json(&node.members()?.iter().map(MemberView::from).collect::<Vec<_>>())
        }
        "/v1/cluster" => match node.poll_survey()? {
            Some(findings) => Response::json(&ClusterView::new(findings, request.is_local)),
            None => return Ok(None),
        },
        "/v1/owner" => match request.parameter("key") {
            None => Response::text(BAD_REQUEST, "name a key, as in /v1/owner?key=user:42"),
            Some(key) if key.len() > KEY_BYTES_MAX => {
                Response::text(BAD_REQUEST, format_args!("a key has at most {KEY_BYTES_MAX} bytes"))
            }
            Some(key) => match node.owner(key)? {
                Some(owner) => Response::json(&OwnerView::from(&owner)),
                None => Response::text(UNAVAILABLE, "this node knows no owner for the key"),
            },
        },
        "/v1/watch" => Response::events(),
        _ => Response::text(NOT_FOUND, format_args!("the paths are {PATHS}")),
    }))
}
