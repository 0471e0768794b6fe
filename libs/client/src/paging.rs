//! Replies that are too long for one message, and so come a page at a time.

use dunlin_protocol::api::{
    Collect, Export, GetJobs, GetNodes, GetOutput, GetProducts, GetResults,
};
use dunlin_protocol::api::{Request, Results, TaskView};
use tokio::task::{JoinSet, yield_now};

use crate::error::Error;
use crate::request::Requester;

/// A request whose reply is one page of a longer answer.
pub trait Paged: Request {
    /// The request for the page after `page`, or `None` if that page is the last.
    fn after(&self, page: &Self::Reply) -> Option<Self>;
}

impl Paged for GetResults {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: Some(page.next?), ..self.clone() })
    }
}

impl Paged for GetJobs {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: Some(page.next?), ..self.clone() })
    }
}

impl Paged for GetProducts {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: page.next?, ..self.clone() })
    }
}

impl Paged for GetNodes {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: page.next? })
    }
}

impl Paged for Export {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: page.next?, ..*self })
    }
}

/// The pages go on until the task is over. One is empty if the task has written nothing new.
impl Paged for GetOutput {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        (!page.done).then_some(Self { cursor: page.cursor, ..*self })
    }
}

impl Paged for Collect {
    fn after(&self, page: &Self::Reply) -> Option<Self> {
        Some(Self { from: page.next?, ..*self })
    }
}

/// Asks for one page after another, each when its caller wants it. Made by
/// [`Client::pager`](crate::Client::pager).
#[derive(Debug)]
pub struct Pager<R> {
    requester: Requester,
    /// `None` once the last page has been returned.
    next_request: Option<R>,
}

impl<R: Paged> Pager<R> {
    pub(crate) fn new(requester: Requester, first: R) -> Self {
        Self { requester, next_request: Some(first) }
    }

    /// The next page, or `None` after the last. After an error, it asks for the same page again.
    pub async fn next(&mut self) -> Result<Option<R::Reply>, Error> {
        let Some(request) = &self.next_request else { return Ok(None) };
        let page = self.requester.request(request).await?;
        self.next_request = request.after(&page);
        Ok(Some(page))
    }
}

/// A job's tasks, with each page fetched while the caller works on the one before. Made by
/// [`Client::pages`](crate::Client::pages).
#[derive(Debug)]
pub struct Pages {
    /// Holds the one request that is in flight, and cancels it when it is dropped.
    in_flight: JoinSet<Prefetched>,
}

#[derive(Debug)]
struct Prefetched {
    page: Result<Option<Results>, Error>,
    later_pages: Pager<GetResults>,
}

impl Pages {
    pub(crate) fn new(requester: Requester, first: GetResults) -> Self {
        let mut pages = Self { in_flight: JoinSet::new() };
        pages.prefetch(Pager::new(requester, first));
        pages
    }

    /// The tasks of the next page, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<TaskView>>, Error> {
        let Some(joined) = self.in_flight.join_next().await else { return Ok(None) };
        let Prefetched { page, later_pages } = joined.expect("a request does not panic");
        let page = page?;
        if later_pages.next_request.is_some() {
            self.prefetch(later_pages);
            // The caller may not yield for a while. On one thread, the request needs a turn to be
            // made, another to be handed to the connection, and a third to be written.
            for _ in 0..3 {
                yield_now().await;
            }
        }
        Ok(page.map(|page| page.tasks))
    }

    fn prefetch(&mut self, mut pager: Pager<GetResults>) {
        self.in_flight.spawn(async move {
            let page = pager.next().await;
            Prefetched { page, later_pages: pager }
        });
    }
}
