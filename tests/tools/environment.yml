# Google's command-line tools and Terraform. The scripts install it into .toolchain-tools/ on first use.
name: sluice-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - google-cloud-sdk=588
  - terraform=1.15
  - terraform-provider-google=7.33
