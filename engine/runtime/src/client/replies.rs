//! The replies to many requests, in a few buffers.

use std::{fmt, ptr};

use ringway_proto::client::{Answer, CallError};

use crate::{Epoch, Name, Reply, RequestError};

/// How each request of [`Client::request_many`](crate::Client::request_many) ended, in the order
/// of the requests.
#[derive(Clone)]
pub struct Replies {
    items: Vec<Item>,
    payloads: Vec<u8>,
    /// One for each run of replies from one node.
    owners: Vec<Name>,
    errors: Vec<RequestError>,
    open: usize,
}

#[derive(Clone, Copy)]
enum Item {
    Open,
    Answered { start: usize, len: u32, owner: u32, epoch: Epoch, hops: u8 },
    Failed(usize),
}

/// A [`Reply`] that borrows from [`Replies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplyRef<'a> {
    /// What the handler replied.
    pub payload: &'a [u8],
    /// The node that handled the request.
    pub owner: &'a Name,
    /// The key's epoch at that time.
    pub epoch: Epoch,
    /// As [`Reply::hops`].
    pub hops: u8,
}

impl From<ReplyRef<'_>> for Reply {
    fn from(ReplyRef { payload, owner, epoch, hops }: ReplyRef<'_>) -> Reply {
        Reply::copied(Answer { payload, owner, epoch, hops })
    }
}

impl Replies {
    /// The number of requests.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there was no request.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// How the request at `index` ended.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Result<ReplyRef<'_>, RequestError>> {
        self.items.get(index).map(|&item| self.result(item))
    }

    /// How each request ended.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<ReplyRef<'_>, RequestError>> {
        self.items.iter().map(|&item| self.result(item))
    }

    #[inline]
    fn result(&self, item: Item) -> Result<ReplyRef<'_>, RequestError> {
        match item {
            Item::Answered { start, len, owner, epoch, hops } => {
                let payload = &self.payloads[start..][..len as usize];
                Ok(ReplyRef { payload, owner: &self.owners[owner as usize], epoch, hops })
            }
            Item::Failed(error) => Err(self.errors[error].clone()),
            Item::Open => unreachable!("replies are handed out once all have come"),
        }
    }

    pub(super) fn with_capacity(count: usize) -> Replies {
        Replies {
            items: Vec::with_capacity(count),
            payloads: Vec::with_capacity(8 * count),
            owners: Vec::with_capacity(count.min(32)),
            errors: Vec::new(),
            open: 0,
        }
    }

    pub(super) fn all_failed(count: usize, error: RequestError) -> Replies {
        let (items, errors) = (vec![Item::Failed(0); count], vec![error]);
        Replies { items, errors, ..Replies::with_capacity(0) }
    }

    #[inline]
    pub(super) fn open(&self) -> usize {
        self.open
    }

    /// Makes the place of one more request.
    #[inline]
    pub(super) fn add(&mut self) -> u32 {
        self.open += 1;
        self.items.push(Item::Open);
        let index = u32::try_from(self.items.len()).expect("a batch has under 2^32 requests");
        index - 1
    }

    #[inline]
    pub(super) fn end(&mut self, index: u32, result: Result<Answer<'_>, CallError>) {
        self.open -= 1;
        self.items[index as usize] = match result {
            Ok(Answer { payload, owner, epoch, hops }) => {
                if !self.owners.last().is_some_and(|last| ptr::eq(last.as_str(), owner.as_str())) {
                    self.owners.push(owner.clone());
                }
                let (start, owner) = (self.payloads.len(), self.owners.len() as u32 - 1);
                self.payloads.extend_from_slice(payload);
                Item::Answered { start, len: payload.len() as u32, owner, epoch, hops }
            }
            Err(error) => {
                self.errors.push(error.into());
                Item::Failed(self.errors.len() - 1)
            }
        };
    }

    pub(super) fn end_all(&mut self, error: &CallError) {
        for index in 0..self.items.len() {
            if matches!(self.items[index], Item::Open) {
                self.end(index as u32, Err(error.clone()));
            }
        }
    }
}

impl fmt::Debug for Replies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
