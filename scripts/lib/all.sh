# shellcheck shell=bash
# The scripts' whole library.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=scripts/lib/system_packages.sh
source "$root/scripts/lib/system_packages.sh"
# shellcheck source=scripts/lib/pythons.sh
source "$root/scripts/lib/pythons.sh"
# shellcheck source=scripts/lib/environments.sh
source "$root/scripts/lib/environments.sh"
# shellcheck source=scripts/lib/server.sh
source "$root/scripts/lib/server.sh"
