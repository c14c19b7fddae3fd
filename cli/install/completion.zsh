#compdef baton
# Completion for baton. To load it, after compinit: source <(baton completion zsh)
_baton() {
  local -a found
  found=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
  if (($#found)); then
    compadd -a found
  else
    compset -P '--*='
    _files
  fi
}
if [[ $funcstack[1] == _baton ]]; then
  _baton "$@"
else
  compdef _baton baton
fi
