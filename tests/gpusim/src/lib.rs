//! A simulated AMD GPU driver.
