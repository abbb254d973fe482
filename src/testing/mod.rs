//! An embedded kcp for tests.
