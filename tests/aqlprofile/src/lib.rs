//! A stand-in for aqlprofile.
