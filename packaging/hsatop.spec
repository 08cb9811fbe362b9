Name: hsatop
Version: %{hsatop_version}
Release: 1
Summary: Live tracer for AMD GPU compute that needs no restart
License: MIT

%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

%description
Shows every process that uses the HSA runtime, times the kernels of a running
job, and keeps recordings that explain why one died.

%install
cp -a %{hsatop_tree}/usr %{buildroot}/

%files
%defattr(-,root,root,-)
/usr/bin/hsatop
/usr/lib/systemd/system/hsatop.service
/usr/share/hsatop
/usr/share/bash-completion/completions/hsatop
/usr/share/fish/vendor_completions.d/hsatop.fish
/usr/share/zsh/site-functions/_hsatop
%doc /usr/share/doc/hsatop
%doc /usr/share/man/man1/*
