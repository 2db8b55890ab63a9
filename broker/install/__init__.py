"""What a machine installs or fetches: extras, conda-forge's packages, the embedded broker."""
