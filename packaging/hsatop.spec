Name: hsatop
Version: %{hsatop_version}
Release: 1
Summary: Live tracer for AMD GPU compute that needs no restart
License: MIT AND Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND ISC AND Unicode-3.0 AND Zlib

%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# The Slurm recipe runs on a cluster that has its shell.
%global __requires_exclude_from ^/usr/share/
# What RHEL 8's rpm 4.14 reads, in FIPS mode too.
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8
%global _buildhost localhost

%description
Shows every process that uses the HSA runtime, times the kernels of a running
job, and keeps recordings that explain why one died.

%install
cp -a %{hsatop_tree}/usr %{buildroot}/

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl --no-reload disable --now hsatop.service || true
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    [ "$1" = 0 ] || systemctl try-restart hsatop.service || true
fi

%files
%defattr(-,root,root,-)
/usr/bin/hsatop
/usr/lib/systemd/system/hsatop.service
/usr/share/hsatop
# With their directories, as the shells need not be installed.
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
%dir /usr/share/doc/hsatop
%license /usr/share/doc/hsatop/LICENSE
%license /usr/share/doc/hsatop/THIRD-PARTY-NOTICES*
%doc /usr/share/doc/hsatop/README.md
%doc /usr/share/doc/hsatop/CHANGELOG.md
%doc /usr/share/doc/hsatop/docs
%doc /usr/share/man/man1/*
