//! The provider's kit: publish an API, make and bind workspaces, and initialize them.
