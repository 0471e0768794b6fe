//! Money, in whatever unit the sites' prices are given in.

use std::fmt;

/// It is shown to two decimal places, or to three significant digits if that is more.
#[derive(Clone, Copy, Debug)]
pub struct Amount(pub f64);

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places =
            if self.0 > 0.0 { (2.0 - self.0.log10().floor()).clamp(2.0, 12.0) } else { 0.0 };
        write!(f, "{:.*}", places as usize, self.0)
    }
}
