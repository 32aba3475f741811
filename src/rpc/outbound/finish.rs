//! From a call's outcome to the value that its caller gets.

/// What the conversions of a call have made of its outcome so far.
pub(super) enum Finished<T> {
    Value(T),
    /// Work that a peer has made long, for any thread. It returns the rest, which is for the caller's.
    Slow(Step<Step<T>>),
}

pub(super) type Step<T> = Box<dyn FnOnce() -> T + Send>;

impl<T: 'static> Finished<T> {
    pub(super) fn slow(work: impl FnOnce() -> T + Send + 'static) -> Self
    where
        T: Send,
    {
        Self::Slow(Box::new(|| {
            let value = work();
            Box::new(|| value)
        }))
    }

    #[inline]
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Finished<U> {
        match self {
            Self::Value(value) => Finished::Value(convert(value)),
            Self::Slow(work) => Finished::Slow(Box::new(|| {
                let rest = work();
                Box::new(|| convert(rest()))
            })),
        }
    }
}

impl<T> Finished<T> {
    /// Does on this thread whatever is left.
    #[inline]
    pub(super) fn into_value(self) -> T {
        match self {
            Self::Value(value) => value,
            Self::Slow(work) => work()(),
        }
    }
}
