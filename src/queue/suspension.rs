//! Whether a started job is suspended or continued: `SUSPEND`, `WANT_SUSPEND` and `CONTINUE`.

use super::decision::Decision;
use super::review::Review;
use crate::job::Suspender;
use crate::lifecycle::Order;
use crate::policy::Knob;

#[derive(Default)]
pub struct PolicySuspension {
    /// Why this scheduler suspended the job, if it did.
    reason: Option<String>,
}

impl PolicySuspension {
    pub fn review(&mut self, review: &mut Review) {
        match review.progress().status().suspended_by_policy {
            true => self.continue_if_due(review),
            false => self.suspend_if_due(review),
        }
    }

    fn suspend_if_due(&mut self, review: &mut Review) {
        let knobs = review.knobs_if_continued();
        if !knobs.suspends() {
            return;
        }
        let reason = self.reason.insert(knobs.reason(Knob::Suspend)).clone();
        review.order(Order::Suspend { suspender: Suspender::Policy, reason });
        if knobs.is_true(Knob::SuspendReclaim) {
            review.add(Decision::Reclaim { job: review.job() });
        }
    }

    fn continue_if_due(&mut self, review: &mut Review) {
        let (job, knobs, if_continued) =
            (review.job(), review.knobs(), review.knobs_if_continued());
        if !knobs.is_true(Knob::Continue) {
            return;
        }
        // A job is not continued only to be suspended again at the next poll.
        if if_continued.suspends() {
            if knobs.is_set(Knob::Continue) && review.flapping().report_once() {
                let reason = format!(
                    "both are true, so the job stays suspended. {}. {}",
                    knobs.reason(Knob::Continue),
                    if_continued.reason(Knob::Suspend)
                );
                review.add(Decision::Flapping { job, reason });
            }
            return;
        }
        let reason = if knobs.is_set(Knob::Continue) {
            knobs.reason(Knob::Continue)
        } else {
            let knob =
                if if_continued.is_true(Knob::Suspend) { Knob::WantSuspend } else { Knob::Suspend };
            format!("CONTINUE: {} is no longer true: {}", knob.name(), if_continued.because(knob))
        };
        review.order(Order::Continue { suspender: Suspender::Policy, reason: reason.clone() });
        let now = review.context().now.moment;
        if let Some(why_suspended) = self.reason.take()
            && let Some(how_often) = review.flapping().count_cycle(now)
        {
            let reason = format!("suspended and continued {how_often}. {why_suspended}. {reason}");
            review.add(Decision::Flapping { job, reason });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::JobUnderReview;

    #[test]
    fn each_order_is_given_once_and_a_contradiction_is_reported_once() {
        let mut job =
            JobUnderReview::new("SUSPEND = Hot\nCONTINUE = true\nJOBPEN_SUSPEND_RECLAIM = true");
        let mut suspension = PolicySuspension::default();
        let mut review = |job: &mut JobUnderReview| job.review(|it| suspension.review(it)).1;
        job.set("Hot", "true");
        assert_eq!(review(&mut job), ["suspend 1", "reclaim 1"]);
        assert_eq!(review(&mut job), ["flapping 1"]);
        assert!(review(&mut job).is_empty());
        job.set("Hot", "false");
        assert_eq!(review(&mut job), ["continue 1"]);
        assert!(review(&mut job).is_empty());
    }
}
