//! The calls that the stand-in tells apart, and what can go wrong with them.

use std::time::Duration;

/// A kind of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    /// A login, at either address.
    Login,
    /// The first page of a listing.
    List,
    /// A later page.
    NextPage,
    /// A GET of one entry.
    Get,
    /// A POST of an entry.
    Create,
    /// A PUT of an entry.
    Update,
    /// A DELETE of an entry.
    Delete,
    /// A listing of registration tokens.
    ListTokens,
    /// A POST of a registration token.
    CreateToken,
    /// A download of an agent manifest.
    Manifest,
    /// Anything else.
    Unknown,
}

impl Call {
    /// Whether it changes an entry or its tokens.
    pub fn is_write(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Delete | Self::CreateToken)
    }
}

/// What happens in place of the normal answer.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call is not carried out, and gets this status and body. A 3xx points to `/elsewhere`.
    Answer(u16, String),
    /// The call is not carried out, and gets no answer.
    Hang,
    /// The call is carried out, and the connection breaks.
    LoseReply,
    /// The call is carried out, and gets no answer: the moment to kill the caller.
    Withhold,
    /// A proxy answers 504 at once, and the call is carried out this much later.
    Late(Duration),
}

impl Fault {
    /// An error page, as a proxy in front of Rancher would send it.
    pub fn proxy_page(status: u16) -> Self {
        Self::Answer(
            status,
            format!("<html><head><title>{status}</title></head><body>proxy</body></html>"),
        )
    }
}

/// A fault and the calls that it applies to.
#[derive(Clone, Debug)]
pub struct Rule {
    call: Option<Call>,
    fault: Fault,
    skip: usize,
    times: usize,
}

impl Rule {
    /// Applies to every such call.
    pub fn on(call: Call, fault: Fault) -> Self {
        Self { call: Some(call), ..Self::on_all(fault) }
    }

    /// Applies to every call.
    pub fn on_all(fault: Fault) -> Self {
        Self { call: None, fault, skip: 0, times: usize::MAX }
    }

    /// Lets this many matching calls pass first.
    #[must_use]
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Applies to one call only.
    #[must_use]
    pub fn once(self) -> Self {
        Self { times: 1, ..self }
    }

    pub(super) fn meet(&mut self, call: Call) -> Option<Fault> {
        if self.times == 0 || self.call.is_some_and(|wanted| wanted != call) {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        self.times -= 1;
        Some(self.fault.clone())
    }
}
