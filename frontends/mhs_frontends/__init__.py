"""The frontends that come with mhs. They use only what a third party may use."""
