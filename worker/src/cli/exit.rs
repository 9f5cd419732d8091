use drumlin_proto::FaultKind;

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Verification = 3,
    Unsafe = 4,
    Interrupted = 130,
}

impl From<FaultKind> for Exit {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::Transient | FaultKind::Blocked => Self::Failed,
            FaultKind::Usage | FaultKind::Input => Self::Usage,
            FaultKind::Damaged | FaultKind::Inexact => Self::Verification,
            FaultKind::Unsafe => Self::Unsafe,
        }
    }
}
